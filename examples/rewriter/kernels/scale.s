.text
.globl scale
.p2align 8
.type scale,@function
scale:
  s_set_vgpr_msb 1          ; the compiler's own, with no wait
  v_mul_f32 v0, v1, v2
  s_nop 7                   ; a slot for the patcher
  s_nop 7
  v_add_f32 v0, v0, v3
  s_endpgm
.size scale, .-scale

.rodata
.p2align 6
.amdhsa_kernel scale
  .amdhsa_next_free_vgpr 264
  .amdhsa_next_free_sgpr 1
.end_amdhsa_kernel

.amdgpu_metadata
amdhsa.version: [1, 2]
amdhsa.kernels:
  - {.name: scale, .symbol: scale.kd, .kernarg_segment_size: 0, .group_segment_fixed_size: 0,
     .private_segment_fixed_size: 0, .kernarg_segment_align: 4, .wavefront_size: 32,
     .sgpr_count: 1, .vgpr_count: 264, .max_flat_workgroup_size: 64}
.end_amdgpu_metadata
