define amdgpu_kernel void @mfma_loaded(ptr addrspace(1) %out, float %a, float %b) {
  %c = load <4 x float>, ptr addrspace(1) %out
  %d = call <4 x float> @llvm.amdgcn.mfma.f32.4x4x1f32(float %a, float %b, <4 x float> %c, i32 0, i32 0, i32 0)
  store <4 x float> %d, ptr addrspace(1) %out
  ret void
}
