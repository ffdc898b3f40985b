include "mlir/IR/OpAsmInterface.td"
include "mlir/IR/OpBase.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Attn_Dialect : Dialect {
  let name = "attn";
  let cppNamespace = "::jitattn::attn";
  let summary = "What an attention kernel computes, with no word on how";
  let dependentDialects = ["::mlir::arith::ArithDialect", "::mlir::math::MathDialect"];
}

class Attn_Op<string mnemonic, list<Trait> traits = []> : Op<Attn_Dialect, mnemonic, traits>;

defvar InAPass = ParentOneOf<["ForwardOp", "BackwardOp"]>;

class Attn_ArgumentOp<string mnemonic>
    : Attn_Op<mnemonic, [Pure, DeclareOpInterfaceMethods<OpAsmOpInterface, ["getAsmResultNames"]>]> {
  let arguments = (ins StrAttr:$role);
  let assemblyFormat = "$role attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def Attn_TensorOp : Attn_ArgumentOp<"tensor"> {
  let summary = "A tensor of the launch, by its role";
  let description = [{
    The type holds all that the kernel may assume: the dtype, the head dim and the static strides.

        %k = attn.tensor "k" : memref<?x?x?x64xbf16, strided<[?, ?, 64, 1]>>

    With a `format`, its rows are the bytes of so many blocks.

        %v = attn.tensor "v" {format = "q8_0"} : memref<?x?x?x68xi8, strided<[?, ?, 68, 1]>>
  }];
  let arguments = (ins StrAttr:$role, OptionalAttr<StrAttr>:$format);
  let results = (outs AnyStridedMemRef:$result);
  let extraClassDeclaration = [{
    ::jitattn::Operand getOperandRole();
    ::jitattn::TensorType getOperandType();
    int64_t getColumns();
  }];
}

def Attn_ScalarOp : Attn_ArgumentOp<"scalar"> {
  let summary = "A number of the launch; changing it compiles nothing";
  let results = (outs AnyTypeOf<[F32, I64]>:$result);
}

def Attn_QOffsetOp : Attn_Op<"q_offset", [Pure, InAPass]> {
  let summary = "Where the diagonal starts: the tensor q_offset, or else the keys less the queries";
  let results = (outs I64:$result);
  let assemblyFormat = "attr-dict";
}

def Attn_ReadOp : Attn_Op<"read", [Pure, InAPass]> {
  let summary = "One element of a table, as f32, or as i1 from a boolean table";
  let description = [{
    The indices are the region's (b, h) or (b, h, q, kv), so a read is always in bounds.
  }];
  let arguments = (ins AnyStridedMemRef:$table, Variadic<I64>:$indices);
  let results = (outs AnyTypeOf<[F32, I1]>:$result);
  let assemblyFormat = "$table `[` $indices `]` attr-dict `:` type($table) `->` type($result)";
  let hasVerifier = 1;
}

def Attn_NumberOp : Attn_Op<"number", [Pure]> {
  let summary = "One of the caller's numbers, which is a launch argument; an integer has 32 bits";
  let arguments = (ins ConfinedAttr<I32Attr, [IntMinValue<0>, IntMaxValue<15>]>:$slot);
  let results = (outs AnyTypeOf<[F32, I64]>:$result);
  let assemblyFormat = "$slot attr-dict `:` type($result)";
}

def Attn_TableOp : Attn_Op<"table", [Pure]> {
  let summary = "One of the caller's tables, whose extents and strides are launch arguments";
  let arguments = (ins ConfinedAttr<I32Attr, [IntMinValue<0>, IntMaxValue<7>]>:$slot);
  let results = (outs AnyStridedMemRef:$result);
  let assemblyFormat = "$slot attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def Attn_SizeOp : Attn_Op<"size", [Pure]> {
  let summary = "A table's extent along one dim";
  let arguments = (ins AnyStridedMemRef:$table, I32Attr:$dim);
  let results = (outs I64:$result);
  let assemblyFormat = "$table `,` $dim attr-dict `:` type($table)";
  let hasVerifier = 1;
}

def Attn_LookupOp : Attn_Op<"lookup", [Pure]> {
  let summary = "One element of an attn.table, or zero if an index is out of range";
  let arguments = (ins AnyStridedMemRef:$table, Variadic<I64>:$indices);
  let results = (outs AnyTypeOf<[F32, I64, I1]>:$result);
  let assemblyFormat = "$table `[` $indices `]` attr-dict `:` type($table) `->` type($result)";
  let hasVerifier = 1;
}

def Attn_DeviceCodeOp : Attn_Op<"device_code", [Pure]> {
  let summary = "Calls a C++ function body, which knows the operands by `names`";
  let arguments = (ins StrAttr:$body, StrArrayAttr:$names, Variadic<AnyType>:$arguments);
  let results = (outs AnyTypeOf<[F32, I1]>:$result);
  let assemblyFormat = [{
    $body $names `(` $arguments `)` attr-dict `:` functional-type($arguments, $result)
  }];
  let hasVerifier = 1;
}

// Where arith leaves a result undefined, these define it.
class Attn_DivisionOp<string mnemonic> : Attn_Op<mnemonic, [Pure]> {
  let summary = "Zero unless a >= 0 and b > 0";
  let arguments = (ins I64:$a, I64:$b);
  let results = (outs I64:$result);
  let assemblyFormat = "$a `,` $b attr-dict";
}
def Attn_QuotientOp : Attn_DivisionOp<"quotient">;
def Attn_RemainderOp : Attn_DivisionOp<"remainder">;

class Attn_IntegerOfOp<string mnemonic, Type operand, string says> : Attn_Op<mnemonic, [Pure]> {
  let summary = says;
  let arguments = (ins operand:$a);
  let results = (outs I64:$result);
  let assemblyFormat = "$a attr-dict";
}
def Attn_ToIntOp : Attn_IntegerOfOp<"to_int", F32, "Toward zero, saturating at 32 bits; 0 for NaN">;
def Attn_PowerOfTwoOp : Attn_IntegerOfOp<"power_of_two", I64, "Of an exponent held to [0, 62]">;

def Attn_YieldOp : Attn_Op<"yield", [Pure, Terminator, InAPass]> {
  let summary = "A region's result";
  let arguments = (ins AnyTypeOf<[F32, I1]>:$value);
  let assemblyFormat = "$value attr-dict `:` type($value)";
}

class Attn_PassOp<string mnemonic, string says> : Attn_Op<mnemonic> {
  let summary = says;
  let description = [{
    `score` maps (score, b, h, q, kv) to a new score. `mask` maps (b, h, q, kv) to whether the
    query sees the key. Both are pure and scalar, and either may be absent. `fast` allows a coarser
    exp. `unaligned` withdraws the promise that rows start where the device likes them to.
    `v_in_k` promises that V is the first columns of K. `dropout` zeroes some weights.
  }];
  let arguments = (ins Variadic<AnyStridedMemRef>:$tensors, UnitAttr:$fast, UnitAttr:$unaligned,
                       UnitAttr:$v_in_k, UnitAttr:$dropout);
  let regions = (region MaxSizedRegion<1>:$score, MaxSizedRegion<1>:$mask);
  let assemblyFormat = [{
    `(` $tensors `)` (`fast` $fast^)? (`unaligned` $unaligned^)? (`v_in_k` $v_in_k^)?
    (`dropout` $dropout^)? (`score` $score^)? (`mask` $mask^)? attr-dict `:` type($tensors)
  }];
  let hasRegionVerifier = 1;
  let hasCanonicalizeMethod = 1;
  let extraClassDeclaration = [{
    ::jitattn::AttentionSignature getSignature();
  }];
}

def Attn_ForwardOp : Attn_PassOp<"forward", "out = softmax(mask(score(scale * q k^T))) v">;
def Attn_BackwardOp : Attn_PassOp<"backward", "The gradients of attn.forward, from its out and lse">;

def Attn_MatrixAttr : TypeAttrBase<"::mlir::MemRefType", "strided memref type",
                                   AnyStridedMemRef.predicate> {
  let constBuilderCall = "::mlir::TypeAttr::get($0)";
}

def Attn_MergeOp : Attn_Op<"merge"> {
  let summary = "Joins results over separate keys into the result over all of them";
  let description = [{
    The types are those of one head of each part and of the result. `lse` asks for the joined LSE
    too. How many parts there are is a launch argument.

        attn.merge lse memref<?x64xf32, strided<[?, 1]>> -> memref<?x64xf16, strided<[?, 1]>>
  }];
  let arguments = (ins Attn_MatrixAttr:$parts, Attn_MatrixAttr:$out, UnitAttr:$lse);
  let assemblyFormat = "(`lse` $lse^)? $parts `->` $out attr-dict";
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    ::jitattn::MergeSignature getSignature();
  }];
}

def Attn_AppendOp : Attn_Op<"append"> {
  let summary = "Turns, converts and writes new tokens into a paged cache";
  let description = [{
    `tensors` gives the dtype or format of each tensor that the launch has, by its name.

        attn.append 128, 128 rotary 64
            {k = "f16", k_pages = "q8_0", kv_lengths = "i32", rotary_cos = "f32", ...}
  }];
  let arguments = (ins DictionaryAttr:$tensors, I16Attr:$head_dim, I16Attr:$value_dim,
                       I16Attr:$rotary_dim, UnitAttr:$interleaved, UnitAttr:$strided,
                       UnitAttr:$unaligned);
  let assemblyFormat = [{
    $head_dim `,` $value_dim `rotary` $rotary_dim (`interleaved` $interleaved^)?
    (`strided` $strided^)? (`unaligned` $unaligned^)? $tensors attr-dict
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    ::jitattn::AppendSignature getSignature();
  }];
}

def Attn_MatmulOp : Attn_Op<"matmul"> {
  let summary = "A grid of tiles times another, with f32 sums";
  let description = [{
    Each type is that of every tile in its grid. How many tiles there are, and their sizes, are
    launch arguments.

        attn.matmul memref<?x?xf16, strided<[?, 1]>>, memref<?x?xf16, strided<[1, ?]>>
            -> memref<?x?xf32, strided<[?, 1]>>
  }];
  let arguments = (ins Attn_MatrixAttr:$a, Attn_MatrixAttr:$b, Attn_MatrixAttr:$out,
                       UnitAttr:$unaligned);
  let assemblyFormat = "(`unaligned` $unaligned^)? $a `,` $b `->` $out attr-dict";
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    ::jitattn::MatmulSignature getSignature();
  }];
}
