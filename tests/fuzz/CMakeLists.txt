# The parsers are compiled again here with coverage and sanitizers, and nothing else is.
set(instrument -O1 -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all)
set(patterns compiler/contract/*.cc ir/modifiers/*.cc ir/problem/*.cc ir/term/*.cc support/*.cc
  tools/cli/tensors/*.cc tools/cli/problems/columns.cc tools/cli/problems/foreign_columns.cc
  tools/cli/problems/header.cc tools/cli/problems/problems_file.cc
  tools/cli/problems/records.cc)
list(TRANSFORM patterns PREPEND ${PROJECT_SOURCE_DIR}/)
file(GLOB parsers CONFIGURE_DEPENDS ${patterns})
add_library(jitattn_fuzzed STATIC ${parsers})
find_package(dlpack REQUIRED)
find_package(nlohmann_json REQUIRED)
target_include_directories(jitattn_fuzzed PUBLIC ${PROJECT_SOURCE_DIR})
target_compile_options(jitattn_fuzzed PUBLIC ${instrument})
target_link_libraries(jitattn_fuzzed PUBLIC jitattn_ir dlpack::dlpack nlohmann_json::nlohmann_json)
# Their own targets are the ones to lint.
set_target_properties(jitattn_fuzzed PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

foreach(name blueprint expression kernel_image npy problems_file safetensors spec)
  add_executable(fuzz_${name} ${name}_fuzzer.cc)
  target_link_libraries(fuzz_${name} PRIVATE jitattn_fuzzed)
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer,address,undefined)
  jitattn_test(fuzz_${name} COMMAND fuzz_${name} -runs=0 tests/fuzz/seeds/${name})
endforeach()
