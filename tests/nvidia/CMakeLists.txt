jitattn_test(nvidia COMMAND ${pytest} tests/nvidia/test_kernels.py tests/nvidia/test_mma.py
  tests/nvidia/test_mma_fp8.py ENVIRONMENT JITATTN_SIMULATE=sm_80 ${triton})
jitattn_test(mma_sm_89 COMMAND ${pytest} tests/nvidia/test_mma_fp8.py
  ENVIRONMENT JITATTN_SIMULATE=sm_89)
jitattn_test(hopper COMMAND ${pytest} tests/nvidia/test_hopper.py
  tests/nvidia/test_hopper_backward.py tests/nvidia/test_hopper_serving.py
  ENVIRONMENT JITATTN_SIMULATE=sm_90a ${triton})
jitattn_test(scores COMMAND ${pytest} tests/nvidia/test_scores.py
  ENVIRONMENT JITATTN_SIMULATE=sm_90a)
jitattn_test(conformance_sm_80 COMMAND ${pytest} tests/conformance
  ENVIRONMENT JITATTN_SIMULATE=sm_80 JITATTN_TEST_SHARE=1/2)
jitattn_test(conformance_sm_90a COMMAND ${pytest} tests/conformance
  ENVIRONMENT JITATTN_SIMULATE=sm_90a JITATTN_TEST_SHARE=2/2)
jitattn_test(blackwell COMMAND ${pytest} tests/nvidia/test_blackwell.py
  ENVIRONMENT JITATTN_SIMULATE=sm_100 ${triton})
jitattn_test(tma_sm_120 COMMAND ${pytest} tests/nvidia/test_mma_tma.py
  ENVIRONMENT JITATTN_SIMULATE=sm_120)
jitattn_test(conformance_sm_100 COMMAND ${pytest} tests/conformance
  ENVIRONMENT JITATTN_SIMULATE=sm_100 JITATTN_SIMULATE_SEED=5 JITATTN_TEST_SHARE=2/6)
