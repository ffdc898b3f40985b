"""Problems files as people save them."""

from pathlib import Path

import pytest

CLEAN = "b,h,sq,d,dtype,causal\n2,4,1024,64,f16,1\n1,1,7,128,e4m3fnuz,0\n"
EXPECTED = [
    "b=2,h=4,hkv=4,sq=1024,sk=1024,d=64,dv=64,dtype=f16,causal=1",
    "b=1,h=1,hkv=1,sq=7,sk=7,d=128,dv=128,dtype=e4m3fnuz",
]
LINES = """{"b": 2, "H": 4, "sq": 1024.0, "d": "64", "dtype": "half", "causal": true, "x": [{}]}
{"sq": 7, "d": 128, "hkv": null, "dtype": "torch.float8_e4m3fnuz"}"""
# It reads the file, and has no time to tune.
COMMAND = "tune --problems - --budget 0.000001ms"


def read(shell, content, flags=""):
    data = content if isinstance(content, bytes) else content.encode()
    result = shell.json(f"{COMMAND} {flags}", stdin=data)
    return sorted((each["problem"] for each in result["problems"]), reverse=True)


SAME = {
    "clean": CLEAN,
    "excel": "\ufeffsep=;\r\n"
    + CLEAN.replace(",", ";").replace("\n", "\r\n").replace("64", "64,0"),
    "unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "old mac": CLEAN.replace("\n", "\r"),
    "case and spaces": CLEAN.upper().replace(",", " , "),
    "aligned": CLEAN.replace(",", "   "),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,,,,\n"),
    "title": 'Shapes for "v2", h=8\nd=128 models\n\n' + CLEAN,
    "comments": "# " + CLEAN.replace("\n1,", "\n# small\n1,"),
    "comment with headings": "# Sweeps b, sq, d\n" + CLEAN,
    "two comments with headings": "# Sweeps b, sq, d\n# " + CLEAN,
    "fenced": f"```csv\n{CLEAN}```",
    "total": "name," + CLEAN.rstrip().replace("\n", "\nx,") + "\nTotal,3,5,1031,192,,1",
    "joined": CLEAN + "\ufeff" + CLEAN,
    "exponents": CLEAN.replace("1024", "1.024000e+03"),
    "extra columns": (
        ",note,b,h,sq,d,dtype,causal,\n"
        '0,"a,\n""b""",2,4,1024,64,fp16,1,\n'
        "#1,,1,1,7,128,f8E4M3FNUZ,0,"
    ),
    "markdown": "|" + CLEAN.replace(",", "|").replace("\n", "|\n|--|-:|\n|"),
    "words": (
        "Batch Size,num_heads,seq-len,Head Dim,dtype,is_causal\n"
        '2,4,"1,024",64.0,float16,Yes\n'
        ",,7,128,e4m3fnuz,FALSE"
    ),
    "json lines": LINES,
    "specs": "\n".join(EXPECTED),
    "spec column": "Problem\n" + "\n".join(EXPECTED),
    "latin-1 label": b"name,problem\n"
    + b"".join(b'caf\xe9,"%s"\n' % each.encode() for each in EXPECTED),
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_gives_the_clean_files_problems(shell, content):
    assert read(shell, content) == EXPECTED


def test_iree_columns(shell):
    content = (
        "index,tag,name,B,M,N,K1,K2,dtype,tflops,ok\n0,llm,x,3,5,16,32,7,torch.bfloat16,1.5,True"
    )
    assert read(shell, content) == ["b=3,h=1,hkv=1,sq=5,sk=7,d=32,dv=16,dtype=bf16"]


# Each has the headings of a project's own files, over rows that are made up.
BENCHMARKS = {
    "cudnn training": (
        "backend,data_type,attn_mask,batch_size,q_seqlen,kv_seqlen,num_q_heads,num_kv_heads,"
        "head_dim_qk,head_dim_vo,profile_pass,max_diff,sliding_window_size\n"
        "x,bfloat16,top_left,2,96,200,64,8,192,128,fwd,0.000,128.000\n"
        "x,float16,no_mask,3,96,200,64,8,192,128,both,0.000,\n"
        "x,fp8,bottom_right,1,96,200,64,8,64,64,fwd,0.000,\n"
        "x,fp8,bottom_right,1,96,200,64,8,64,64,bwd,0.000,\n"
        "x,mxfp8,top_left,1,96,200,64,8,64,64,fwd,0.000,",
        [
            "op=backward,b=3,h=64,hkv=8,sq=96,sk=200,d=192,dv=128,dtype=f16,lse=f32",
            "b=3,h=64,hkv=8,sq=96,sk=200,d=192,dv=128,dtype=f16",
            "b=2,h=64,hkv=8,sq=96,sk=200,d=192,dv=128,dtype=bf16,causal=top_left,window_left=127",
            "b=1,h=64,hkv=8,sq=96,sk=200,d=64,dv=64,dtype=e4m3,causal=1",
        ],
    ),
    "cudnn inference": (
        "data_type,kv_cache_dtype,batch_size,q_tokens,kv_len,num_q_heads,num_kv_heads,head_dim_qk\n"
        "bfloat16,fp8_e4m3,2,3,900,16,2,64",
        ["b=2,h=16,hkv=2,sq=3,sk=900,d=64,dv=64,dtype=bf16,k_dtype=e4m3,v_dtype=e4m3"],
    ),
    "cudnn with a precision": (
        "q_seqlen,head_dim,is_causal,precision\n9,64,True,bf16",
        ["b=1,h=1,hkv=1,sq=9,sk=9,d=64,dv=64,dtype=bf16,causal=1"],
    ),
    "aiter": (
        "BATCH,HQ,HK,N_CTX_Q,N_CTX_K,D_HEAD,D_HEAD_V,DROPOUT\n"
        "2.000000,48.000000,8.000000,100.000000,300.000000,64.000000,32.000000,0.100000",
        ["b=2,h=48,hkv=8,sq=100,sk=300,d=64,dv=32,dtype=f32,dropout=1"],
    ),
    "aiter's tests": (
        "BATCH,SEQLEN_Q,SEQLEN_K,NUM_Q_HEADS,NUM_K_HEADS,HEAD_SZ\n2,5,7,6,3,8",
        ["b=2,h=6,hkv=3,sq=5,sk=7,d=8,dv=8,dtype=f32"],
    ),
    "aiter's c++": (
        "batch,s_q,s_kv,hdim_q,hdim_v\n2,5,7,16,8",
        ["b=2,h=1,hkv=1,sq=5,sk=7,d=16,dv=8,dtype=f32"],
    ),
    "flashinfer": (
        "routine,s_qo,s_kv,head_dim_qk,head_dim_vo,head_dim_ckv,head_dim_kpe,q_dtype,kv_dtype,n,"
        "num_heads,seq_len,head_dim,batch_size,m,k,num_qo_heads,num_kv_heads\n"
        "BatchPrefillWithRaggedKVCacheWrapper,5,70,32,16,,,torch.float16,fp8_e5m2,,,,,3,,,64,8\n"
        "BatchMLAPagedAttentionWrapper,1,70,,,512,64,bfloat16,bfloat16,,,,,2,,,16,16\n"
        "apply_rope,,,,,,,,,,,50,64,4,,,8,8",
        [
            "b=3,h=64,hkv=8,sq=5,sk=70,d=32,dv=16,dtype=f16,k_dtype=e5m2,k_layout=rows,"
            "v_dtype=e5m2,v_layout=rows,cu_seqlens_q=i32,cu_seqlens_k=i32",
            "b=2,h=16,hkv=1,sq=1,sk=70,d=576,dv=512,dtype=bf16,v_layout=rows,v_in_k=1",
        ],
    ),
    "iree's matmuls": (
        "M,N,K,dtype,tA,tB\n8,16,32,f16,T,N\n8,16,32,bf16,N,T",
        [
            "op=matmul,m=8,n=16,k=32,dtype=f16,a_layout=columns",
            "op=matmul,m=8,n=16,k=32,dtype=bf16,b_layout=columns",
        ],
    ),
}


@pytest.mark.parametrize(("content", "problems"), BENCHMARKS.values(), ids=BENCHMARKS)
def test_other_projects_headings(shell, content, problems):
    assert read(shell, content) == problems


def test_rows_that_are_left_out_or_guessed_at_are_named(shell):
    read(shell, BENCHMARKS["cudnn training"][0])
    assert "line 4 and 1 more are read with e4m3 for fp8" in shell.errors
    assert "line 5 is without a backward problem" in shell.errors
    assert "line 6 is left out, since no kernel takes mxfp8" in shell.errors


def test_a_default_beside_an_ignored_column_is_named_and_column_cures_it(shell):
    content = "b,h,groups,sq,sk,d,dv,dtype\n1,64,8,5,5,8,8,f16"
    assert read(shell, content) == ["b=1,h=64,hkv=64,sq=5,sk=5,d=8,dv=8,dtype=f16"]
    assert "ignoring 'groups', and taking hkv=h by default" in shell.errors
    assert read(shell, content, "--column Groups=hkv") == [
        "b=1,h=64,hkv=8,sq=5,sk=5,d=8,dv=8,dtype=f16"
    ]
    assert shell.errors == ""


@pytest.mark.parametrize(
    "content", ["Tokens;Width;d;span\n5;8;99;4", '{"tokens": 5, "width": 8, "d": 99, "span": 4}']
)
def test_column_makes_a_header_and_overrides_a_usual_meaning(shell, content):
    names = "tokens=sq", "width=d", "d=ignore", "span=sliding_window_size", "absent=b"
    assert read(shell, content, " ".join(f"--column {name}" for name in names)) == [
        "b=1,h=1,hkv=1,sq=5,sk=5,d=8,dv=8,dtype=f32,window_left=3"
    ]
    assert shell.errors.endswith("no column is headed 'absent', which --column names\n")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--problems - --column hkv", "use HEADING=KEY"),
        ("--problems - --column x=y", "put a field of a problem"),
        ("--problems - --column x=b --column X=h", "names 'X' twice"),
        ("--suite bert --column x=b", "requires --problems"),
    ],
)
def test_wrong_use_of_column(shell, flags, message):
    assert message in shell.error(f"tune {flags}", status=2)


def test_what_is_passed_over_is_named(shell):
    read(shell, "Shapes\n" + CLEAN.replace("causal", "casual"))
    assert "taking line 1 for a title" in shell.errors
    assert "ignoring 'casual'" in shell.errors


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "it lists no problems"),
        ("sq,d\n", "it lists no problems"),
        ("2,4,1024\n", "line 1, column 1: there is no header"),
        ("Title\nb,h,sq\n1,2,3", "line 2, column 4: the header has no d"),
        ("# Over b, h, sq\nb,tokens,d\n1,2,3", "line 2, column 4: the header has no sq"),
        ("# Over b, sq, d\nbs,tokens,dim\n1,2,3", "line 2, column 1: there is no header"),
        ("Shapes\nbs,tokens,dim\n1,2,3", "line 2, column 1: there is no header"),
        ("# b,h,sq\n1,2,3", "line 1, column 4: the header has no d"),
        ("sq,dim\n1,2", "if it is 'dim', pass --column HEADING=d"),
        ("sq,d,attn_mask\n1,2,odd", "line 2, column 3: attn_mask is 'odd'; use no_mask"),
        ("sq,d,dtype\n1,2,mxfp8", "no problems that jitattn has kernels for: line 2"),
        ("sq,d,seqlen\n1,2,3", "line 1, column 3: 'seqlen' repeats 'sq'"),
        ("sq,d\n\n8,x", "line 3, column 2: d is 'x'"),
        ("sq,d\n2.000,8", "line 2, column 1: sq is '2.000'"),
        ("sq;d\n2,000;8", "line 2, column 1: sq is '2,000'"),
        ("sq,d\n#N/A,8\n1,2", "line 2, column 1: sq is '#n/a'"),
        ("sq,d\n,8", "line 2, column 1: sq has no value"),
        ("m,n,k\n,8,8", "line 2, column 1: m has no value"),
        ("sq,d,dtype\n1,2", "line 2, column 3: the row ends before its dtype"),
        ("sq,d\n1,024,64", "line 2, column 3: the header has only 2 columns"),
        ("sq,d,dtype\n1,2,int4", "line 2, column 3: dtype is 'int4'"),
        ("sq,h,hkv,d\n1,8,3,8", "line 2, column 3: "),
        ('sq,d\n1,"2\n3,4', "line 2, column 2: a quote is never closed"),
        (
            '{"sq": 1, "d": 2}\n{"sq": 1, "d": }',
            "line 2, column 16: each line must be a whole JSON",
        ),
        ('{"sq": 1, "d": 2.5}', "line 1, column 11: d is '2.5'"),
        ('{"sq": 1, "d": 2, "sq": 3}', "'sq' repeats 'sq'"),
        ('{"sq": 1, "d": 2}\nsq 5', "line 2, column 1: 'sq 5' is neither"),
        ('[{"sq": 1, "d": 2}]', "line 1, column 1: this is a JSON array"),
        ('{"x":' + "[" * 50000, "nest 8 deep"),
        ("sq,d\n1," + "2" * 70000, "line 2, column 65537: the line is longer than 64 KiB"),
        ("sq,d\n1,2" + "," * 2000, "a row may have 1024 columns"),
        ("sq,d\n1\0", "line 2, column 2: there is a zero byte"),
        ("PK\3\4", "save it as CSV"),
    ],
    ids=lambda value: value[:24].encode("unicode_escape").decode(),
)
def test_an_error_gives_the_place_and_the_cause(shell, content, message):
    Path("list.csv").write_text(content)
    error = shell.error("tune --problems list.csv")
    assert "list.csv: " in error
    assert message in error
    assert not Path("cache.sqlite").exists()


def test_an_endless_file_is_refused(shell):
    assert "larger than 256 MiB" in shell.error("tune --problems /dev/zero")
