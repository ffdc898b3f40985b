#include "tools/simulator/ptx/tcgen05/descriptors.h"

#include <format>
#include <string_view>

#include "tools/simulator/ptx/text/types.h"

namespace jitattn::sim::ptx {
namespace {

constexpr std::string_view kElementNames[] = {"f16", "bf16", "e4m3", "e5m2", "tf32"};

constexpr uint32_t Field(uint64_t bits, int first, int count) {
  return bits >> first & LowBits(count);
}

std::string_view NameOf(Element element) { return kElementNames[static_cast<int>(element)]; }

class Describer {
 public:
  Describer(const ProductDescriptors& descriptors, Counters& counters)
      : descriptors_(descriptors), counters_(counters) {}

  DescribedProduct Describe() const {
    // Sparsity, saturation, the shift of .ws, and reserved bits.
    constexpr uint32_t kUnsimulated = 0xe080004c;
    const uint32_t bits = descriptors_.instruction;
    Require((bits & kUnsimulated) == 0, "sets a bit that is reserved or not simulated");
    Require(Field(bits, 4, 2) == 1, "asks for sums that are not f32");
    const DescribedProduct product{.rows = static_cast<int>(16 * Field(bits, 24, 5)),
                                   .columns = static_cast<int>(8 * Field(bits, 17, 6)),
                                   .negates = Field(bits, 13, 1) != Field(bits, 14, 1),
                                   .a = FactorOf(0, descriptors_.a),
                                   .b = FactorOf(1, descriptors_.b)};
    Require(product.rows == 64 || product.rows == 128, "has an M other than 64 or 128");
    Require(product.columns >= 8 && product.columns <= 256, "has an N outside 8 to 256");
    const bool is_fp8 = descriptors_.kind == ProductKind::kF8;
    Require(is_fp8 || product.a.element == product.b.element, "mixes f16 with bf16");
    Require(!is_fp8 || !product.b.is_mn_major || product.columns % 16 == 0,
            "transposes an fp8 B whose N is not a multiple of 16");
    counters_.NoteVariant(
        std::format("{}.{}", NameOf(product.a.element), NameOf(product.b.element)));
    if (Field(bits, 13, 2) != 0) counters_.NoteVariant("negated");
    return product;
  }

 private:
  void Require(bool holds, std::string_view problem) const {
    Require(holds, "instruction", descriptors_.instruction, problem);
  }

  void Require(bool holds, std::string_view name, uint64_t bits, std::string_view problem) const {
    if (holds) return;
    throw Fault(FaultKind::kIllegalOperand, descriptors_.lane,
                std::format("the {} descriptor {:#x} {}", name, bits, problem));
  }

  Element ElementOf(uint32_t code) const {
    const ProductKind kind = descriptors_.kind;
    Require(kind == ProductKind::kTf32 ? code == 2 : code <= 1,
            "names a type that is not simulated for this kind");
    if (kind == ProductKind::kTf32) return Element::kTf32;
    if (kind == ProductKind::kF16) return code == 0 ? Element::kF16 : Element::kBf16;
    return code == 0 ? Element::kE4m3 : Element::kE5m2;
  }

  // `index` is 0 for A and 1 for B.
  DescribedProduct::Factor FactorOf(int index, std::optional<uint64_t> shared) const {
    const uint32_t bits = descriptors_.instruction;
    DescribedProduct::Factor factor{ElementOf(Field(bits, 7 + 3 * index, 3)),
                                    Field(bits, 15 + index, 1) != 0};
    const int width = factor.element == Element::kTf32 ? 32 : IsFp8(factor.element) ? 8 : 16;
    if (!shared) {
      Require(!factor.is_mn_major, "transposes an A that is in tensor memory");
      counters_.NoteVariant(std::format("a.tensor.b{}", width));
      return factor;
    }
    factor.layout = LayoutOf(*shared, factor);
    const uint32_t span = factor.layout->span();
    counters_.NoteVariant(std::format("{}.{}.swizzle{}", "ab"[index],
                                      factor.is_mn_major ? std::format("mn.b{}", width) : "k",
                                      span == kChunkBytes ? 0 : span));
    return factor;
  }

  // The fields are wgmma's, with a version and one more swizzle.
  MatrixDescriptor LayoutOf(uint64_t bits, const DescribedProduct::Factor& factor) const {
    auto require = [&](bool holds, std::string_view problem) {
      Require(holds, "shared memory", bits, problem);
    };
    require(Field(bits, 46, 3) == 1, "lacks the 1 in bits 46 to 48");
    require(Field(bits, 52, 9) == 0, "has an absolute address or a reserved bit");
    const uint32_t swizzle = Field(bits, 61, 3);
    require(swizzle == 0 || Field(bits, 49, 3) == 0, "has a base offset, which is not simulated");
    const bool has_wide_atoms = swizzle == 1;
    require(has_wide_atoms || swizzle % 2 == 0, "names no swizzle");
    require(has_wide_atoms == (factor.element == Element::kTf32 && factor.is_mn_major),
            "must have 32-byte atoms if and only if it is of MN-major tf32");
    return has_wide_atoms ? MatrixDescriptor::WithWideAtoms(bits)
                          : MatrixDescriptor(bits, factor.is_mn_major);
  }

  const ProductDescriptors& descriptors_;
  Counters& counters_;
};

}  // namespace

DescribedProduct Describe(const ProductDescriptors& descriptors, Counters& counters) {
  return Describer(descriptors, counters).Describe();
}

}  // namespace jitattn::sim::ptx
