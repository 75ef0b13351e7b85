; The accumulator is a constant that fits in the instruction.
define amdgpu_kernel void @mfma_splat(ptr addrspace(1) %out, float %a, float %b) {
  %d = call <4 x float> @llvm.amdgcn.mfma.f32.4x4x1f32(float %a, float %b, <4 x float> splat (float 1.0), i32 0, i32 0, i32 0)
  store <4 x float> %d, ptr addrspace(1) %out
  ret void
}
