; RUN: %compile gfx908 < %s | FileCheck %s

define float @fma(float %a, float %b, float %c) {
  %product = fmul contract float %a, %b
  %sum = fadd contract float %product, %c
  ret float %sum
}

; CHECK-LABEL: fma:
; CHECK: s_waitcnt vmcnt(0) expcnt(0) lgkmcnt(0)
; CHECK-NEXT: v_fma_f32 v0, v0, v1, v2
; CHECK-NEXT: s_setpc_b64 s[30:31]
