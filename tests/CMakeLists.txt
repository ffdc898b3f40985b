file(GLOB unit_tests CONFIGURE_DEPENDS unit/*_test.cc)
add_executable(jitattn_unit_tests ${unit_tests})
target_compile_definitions(jitattn_unit_tests PRIVATE JITATTN_VERSION="${PROJECT_VERSION}")
set_source_files_properties(unit/cpu_schedule_test.cc PROPERTIES
  COMPILE_DEFINITIONS JITATTN_SUITES="${PROJECT_SOURCE_DIR}/suites")
# Tests may reach into any layer. They are not worth optimising.
target_include_directories(jitattn_unit_tests PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_options(jitattn_unit_tests PRIVATE -O0)
target_link_libraries(jitattn_unit_tests PRIVATE
  jitattn_api jitattn_sim GTest::gtest_main GTest::gmock)

block()
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)
  add_subdirectory(${PROJECT_SOURCE_DIR}/examples ${PROJECT_BINARY_DIR}/examples)
endblock()

set(environment
  JITATTN_CACHE=set:off
  JITATTN_COMPILE=set:wait
  PATH=path_list_prepend:${LLVM_TOOLS_BINARY_DIR}
  PATH=path_list_prepend:${LLVM_INSTALL_PREFIX}/libexec/llvm
  PATH=path_list_prepend:${CMAKE_RUNTIME_OUTPUT_DIRECTORY}
  PYTHONPATH=path_list_prepend:${PROJECT_BINARY_DIR}/python
  JITATTN_SIM_LIBRARY=set:$<TARGET_FILE:jitattn_sim>
  JITATTN_BUILD=set:${PROJECT_BINARY_DIR})

# jitattn_test(<name> COMMAND ... [ENVIRONMENT NAME=VALUE...])
function(jitattn_test name)
  cmake_parse_arguments(arg "" "" "COMMAND;ENVIRONMENT" ${ARGN})
  add_test(NAME ${name} COMMAND ${arg_COMMAND} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES
    ENVIRONMENT "${arg_ENVIRONMENT}" ENVIRONMENT_MODIFICATION "${environment}" TIMEOUT 1200)
endfunction()

jitattn_test(unit COMMAND jitattn_unit_tests --gtest_brief=1)
jitattn_test(c COMMAND attention)
jitattn_test(lit COMMAND ${JITATTN_TEST_PREFIX}/bin/lit --verbose tests/lit)
if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang" AND NOT JITATTN_SANITIZE)
  add_subdirectory(fuzz)
endif()

if(JITATTN_PYTHON)
  jitattn_test(python COMMAND ${pytest} tests/python)
  jitattn_test(pairs_avx2 COMMAND ${pytest} tests/python/test_pairs.py
    ENVIRONMENT JITATTN_CPU_ISA=avx2)
  jitattn_test(frameworks COMMAND ${pytest} tests/frameworks)
  if(JITATTN_ONNXRUNTIME)
    jitattn_test(onnxruntime COMMAND ${pytest} tests/onnx_provider
      ENVIRONMENT JITATTN_ONNXRUNTIME=${JITATTN_ONNXRUNTIME})
  endif()
  jitattn_test(packaging COMMAND ${pytest} tests/packaging)
  jitattn_test(faults COMMAND ${pytest} tests/faults)
  jitattn_test(ggml COMMAND ${PROJECT_SOURCE_DIR}/dev ggml-tests)
  jitattn_test(operations COMMAND ${pytest} tests/operations)
  jitattn_test(conformance COMMAND ${pytest} tests/conformance)
  set(isas avx2 baseline)
  set(shares 1/2 2/2)
  foreach(isa share IN ZIP_LISTS isas shares)
    jitattn_test(conformance_${isa} COMMAND ${pytest} tests/conformance
      ENVIRONMENT JITATTN_CPU_ISA=${isa} JITATTN_TEST_EXAMPLES=40 JITATTN_TEST_SHARE=${share})
  endforeach()
  jitattn_test(suites_sm_80 COMMAND ${pytest} tests/suites/test_decode.py
    tests/suites/test_matmul_kernels.py tests/suites/test_scratch.py
    tests/suites/test_schedulers.py ENVIRONMENT JITATTN_SIMULATE=sm_80)
  foreach(target gfx942 sm_90a)
    jitattn_test(suites_${target} COMMAND ${pytest} tests/suites/test_decode.py
      tests/suites/test_suites.py tests/suites/test_schedulers.py
      ENVIRONMENT JITATTN_SIMULATE=${target})
  endforeach()
  set(triton TRITON_CACHE_DIR=${PROJECT_BINARY_DIR}/triton)
  jitattn_test(kit COMMAND ${pytest} tests/kit ENVIRONMENT JITATTN_SIMULATE=sm_90a ${triton})
  add_subdirectory(nvidia)
  add_subdirectory(amd)
endif()
