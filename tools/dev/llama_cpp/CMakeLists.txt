# An unmodified llama.cpp, for this host's instructions. It tests the back end, and is its peer.
cmake_minimum_required(VERSION 3.25)
project(llama_cpp LANGUAGES C CXX)

set(CMAKE_BUILD_TYPE Release)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
foreach(option LLAMA_BUILD_COMMON LLAMA_BUILD_TESTS LLAMA_BUILD_TOOLS)
  set(${option} ON CACHE BOOL "")
endforeach()
foreach(option LLAMA_OPENSSL LLAMA_USE_PREBUILT_UI LLAMA_ALL_WARNINGS)
  set(${option} OFF CACHE BOOL "")
endforeach()
add_subdirectory(${LLAMA_CPP} llama.cpp EXCLUDE_FROM_ALL)

# These take minutes to optimise, and nothing that is timed runs in them.
target_compile_options(llama-common PRIVATE -O0)
target_compile_options(cpp-httplib PRIVATE -O0)
target_compile_options(test-backend-ops PRIVATE -O1)
