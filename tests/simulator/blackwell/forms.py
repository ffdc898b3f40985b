"""The record of what outside kernels have exercised on Blackwell, which their tests keep exact.

Forms are normalized, and variants are those of `take_product_variants`.
"""

SHAPES = ("32x32b", "16x32bx2", "16x64b", "16x128b", "16x256b")
TRITON_FORMS = {
    "tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32",
    "tcgen05.dealloc.cta_group::1.sync.aligned.b32",
    "tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned",
    "tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64",
    *(f"tcgen05.mma.cta_group::1.kind::{kind}" for kind in ("f16", "f8f6f4", "tf32")),
    *(f"tcgen05.{way}.sync.aligned.{shape}.xN.b32" for way in ("ld", "st") for shape in SHAPES),
    *(f"tcgen05.wait::{way}.sync.aligned" for way in ("ld", "st")),
    *(f"{name}.f32x2" for name in ("add", "mul")),
}
TRITON_VARIANTS = {
    *(f"{name}.{name}" for name in ("f16", "bf16", "tf32")),
    *(f"{a}.{b}" for a in ("e4m3", "e5m2") for b in ("e4m3", "e5m2")),
    *("m128.lane0", "m64.lane0", "m64.lane16"),
    *(f"a.tensor.b{bits}" for bits in (8, 16, 32)),
    *(
        f"{factor}.{order}.swizzle{span}"
        for factor in "ab"
        for order in ("k", "mn.b16")
        for span in (0, 32, 64, 128)
    ),
    *(f"a.mn.b8.swizzle{span}" for span in (32, 128)),
    *(f"b.mn.b8.swizzle{span}" for span in (32, 64, 128)),
}

# Those that only ./dev flash-attention-4 exercises.
FLASH_ATTENTION_4_FORMS = {
    *(f"tcgen05.mma.cta_group::1.kind::{kind}.collector::a::discard" for kind in ("f16", "tf32")),
    *(f"{name}.f32x2" for name in ("add.rn", "add.rm", "sub.rn", "mul.rn", "fma.rn")),
    "fma.rn.f32.bf16",
}
FLASH_ATTENTION_4_VARIANTS = {f"{factor}.mn.b32.swizzle128" for factor in "ab"}

# None of those kernels has these. They move no data, and the tests add them to each.
FENCES = {f"tcgen05.fence::{when}_thread_sync" for when in ("before", "after")}

BLACKWELL_FORMS = TRITON_FORMS | FLASH_ATTENTION_4_FORMS | FENCES
BLACKWELL_VARIANTS = TRITON_VARIANTS | FLASH_ATTENTION_4_VARIANTS


def is_blackwells(form: str) -> bool:
    mixes_types = form.startswith(("add.", "sub.", "fma.")) and form.endswith(
        (".f32.f16", ".f32.bf16")
    )
    return form.startswith("tcgen05.") or form.endswith(".f32x2") or mixes_types
