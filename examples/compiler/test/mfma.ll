; RUN: %compile gfx908 < %s | FileCheck %s

define <4 x float> @mfma(float %a, float %b, <4 x float> %c) {
  %d = call <4 x float> @llvm.amdgcn.mfma.f32.4x4x1f32(float %a, float %b, <4 x float> %c, i32 0, i32 0, i32 0)
  ret <4 x float> %d
}

; CHECK-LABEL: mfma:
; CHECK: s_waitcnt vmcnt(0) expcnt(0) lgkmcnt(0)
; CHECK-NEXT: v_accvgpr_write_b32 a0, v2
; CHECK-NEXT: v_accvgpr_write_b32 a1, v3
; CHECK-NEXT: v_accvgpr_write_b32 a2, v4
; CHECK-NEXT: v_accvgpr_write_b32 a3, v5
; CHECK-NEXT: s_nop 0
; CHECK-NEXT: v_mfma_f32_4x4x1f32 a[0:3], v0, v1, a[0:3]
; CHECK-NEXT: s_nop 3
; CHECK-NEXT: v_accvgpr_read_b32 v0, a0
; CHECK-NEXT: v_accvgpr_read_b32 v1, a1
; CHECK-NEXT: v_accvgpr_read_b32 v2, a2
; CHECK-NEXT: v_accvgpr_read_b32 v3, a3
; CHECK-NEXT: s_setpc_b64 s[30:31]
