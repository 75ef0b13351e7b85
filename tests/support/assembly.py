"""Assembly text in the shape that a compiler writes it."""


def kernel(spills=0, occupancy=8, name="k"):
    return (
        f'\t.amdgcn_target "amdgcn-amd-amdhsa--gfx90a"\n\t.text\n\t.type {name},@function\n'
        f"{name}: ; @{name}\n\tv_mov_b32_e32 v0, 0\n\ts_endpgm\n.Lfunc_end0:\n"
        f"\t.size {name}, .Lfunc_end0-{name}\n; Kernel info:\n; codeLenInByte = 8\n"
        f"; Occupancy: {occupancy}\n\t.amdgpu_metadata\n---\namdhsa.kernels:\n"
        f"  - .name: {name}\n    .sgpr_spill_count: 0\n    .symbol: {name}.kd\n"
        f"    .vgpr_spill_count: {spills}\n...\n\t.end_amdgpu_metadata\n"
    )
