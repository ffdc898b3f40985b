jitattn_test(amd COMMAND ${pytest} tests/amd tests/suites/test_amd_kernels.py
  ENVIRONMENT JITATTN_SIMULATE=gfx942 ${triton})
jitattn_test(matrix_cores_gfx950 COMMAND ${pytest} tests/amd/test_matrix_cores.py
  ENVIRONMENT JITATTN_SIMULATE=gfx950)
foreach(chip gfx1100 gfx1201)
  jitattn_test(wmma_${chip} COMMAND ${pytest} tests/amd/test_wmma.py
    ENVIRONMENT JITATTN_SIMULATE=${chip})
endforeach()
# The chips share out the cases.
set(chips gfx942 gfx950 gfx1100 gfx1201)
set(shares 1/4 2/4 3/4 4/4)
foreach(chip share IN ZIP_LISTS chips shares)
  jitattn_test(conformance_${chip} COMMAND ${pytest} tests/conformance
    ENVIRONMENT JITATTN_SIMULATE=${chip} JITATTN_TEST_SHARE=${share})
endforeach()
jitattn_test(subnormals_gfx90a COMMAND ${pytest} tests/conformance/test_subnormals.py
  ENVIRONMENT JITATTN_SIMULATE=gfx90a)

# Triton ships ROCm 7's headers.
add_library(jitattn_hip_abi OBJECT hip_abi.cc)
target_compile_definitions(jitattn_hip_abi PRIVATE __HIP_PLATFORM_AMD__ __HIP_DISABLE_CPP_FUNCTIONS__)
target_include_directories(jitattn_hip_abi PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(jitattn_hip_abi SYSTEM PRIVATE
  ${JITATTN_CUDA_INCLUDE_DIR} 
  ${JITATTN_TEST_PREFIX}/lib/python3.13/site-packages/triton/backends/amd/include)
