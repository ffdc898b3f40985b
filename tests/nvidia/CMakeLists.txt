jitattn_test(nvidia COMMAND ${pytest} tests/nvidia/test_kernels.py
  ENVIRONMENT JITATTN_SIMULATE=sm_80 ${triton})
jitattn_test(main_loop COMMAND ${pytest} tests/nvidia/test_main_loop.py)
jitattn_test(kit COMMAND ${pytest} tests/nvidia/test_kit.py tests/nvidia/test_kit_parts.py
  ENVIRONMENT JITATTN_SIMULATE=sm_90a ${triton})
jitattn_test(hopper COMMAND ${pytest} tests/nvidia/test_hopper.py
  ENVIRONMENT JITATTN_SIMULATE=sm_90a ${triton})
jitattn_test(scores COMMAND ${pytest} tests/nvidia/test_scores.py
  ENVIRONMENT JITATTN_SIMULATE=sm_90a)
jitattn_test(conformance_sm_80 COMMAND ${pytest} tests/conformance
  ENVIRONMENT JITATTN_SIMULATE=sm_80)
jitattn_test(conformance_sm_90a COMMAND ${pytest} tests/conformance
  ENVIRONMENT JITATTN_SIMULATE=sm_90a)
