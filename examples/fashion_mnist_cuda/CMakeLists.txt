# The host code needs no nvcc. It names no CUDA library, so that the tests can link it to their doubles.
add_library(fashion_mnist_gpu_model STATIC blas.cpp gpu_model.cpp)
lockstep_own_target(fashion_mnist_gpu_model)
target_include_directories(fashion_mnist_gpu_model PUBLIC "${CMAKE_CURRENT_SOURCE_DIR}")
target_link_libraries(fashion_mnist_gpu_model PUBLIC fashion_mnist_cpu lockstep_cuda_headers)

add_library(fashion_mnist_gpu_main OBJECT gpu_gradients.cpp gpu_train.cpp gpu_worker.cpp main.cpp)
lockstep_own_target(fashion_mnist_gpu_main)
target_link_libraries(fashion_mnist_gpu_main PUBLIC fashion_mnist_gpu_model)

if(NOT LOCKSTEP_BUILDS_CUDA_PROGRAMS)
  return()
endif()

lockstep_add_kernels(fashion_mnist_kernels kernels.cu)
target_link_libraries(fashion_mnist_kernels PRIVATE fashion_mnist_common)
# Every replica applies the update for itself, so it must round alike on every GPU: no fused multiply-add.
target_compile_options(fashion_mnist_kernels PRIVATE --fmad=false)

lockstep_add_program(fashion_mnist_cuda)
target_link_libraries(fashion_mnist_cuda PRIVATE fashion_mnist_gpu_main fashion_mnist_gpu_model fashion_mnist_kernels
                                                 CUDA::cublas lockstep::compiled_cuda)
