; store.bc is this file through llvm-as of LLVM 7, the version whose bitcode NVVM reads.
target triple = "nvptx64-nvidia-cuda"
target datalayout = "e-i64:64-i128:128-v16:16-v32:32-n16:32:64"

define void @k(float* %out, float %value) {
  store float %value, float* %out
  ret void
}

!nvvm.annotations = !{!0}
!0 = !{void (float*, float)* @k, !"kernel", i32 1}
!nvvmir.version = !{!1}
!1 = !{i32 2, i32 0}
