cmake_minimum_required(VERSION 3.25)
project(jitattn VERSION 0.1.0 LANGUAGES C CXX)

option(JITATTN_PYTHON "Build the Python module" ON)
set(JITATTN_ONNXRUNTIME "" CACHE PATH
  "Where ONNX Runtime's headers are installed. Without it, its provider is not built.")
set(JITATTN_SANITIZE "" CACHE STRING "Sanitizers to build with: address,undefined or thread")
set(JITATTN_TEST_PREFIX "" CACHE PATH 
  "Where tests/environment.yml is, or will be, installed. Without it, no test is built.")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -ffunction-sections -fdata-sections)
add_link_options(-Wl,--gc-sections -Wl,--as-needed)
if(JITATTN_SANITIZE)
  set(CMAKE_CXX_FLAGS_RELEASE "-O1 -DNDEBUG")
  # The check of function types reads a tag that kernels compiled at run time do not have.
  add_compile_options(-fsanitize=${JITATTN_SANITIZE} -fno-sanitize=function
    -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${JITATTN_SANITIZE})
endif()

include(GNUInstallDirs)
include(cmake/Abseil.cmake)
include(cmake/Install.cmake)
include(cmake/Layers.cmake)
include(cmake/StaticLlvm.cmake)
set(THREADS_PREFER_PTHREAD_FLAG ON)  # GTest sets it later, which would change the next configure.
find_package(Threads REQUIRED)

if(JITATTN_TEST_PREFIX)
  set(CMAKE_BUILD_RPATH ${JITATTN_TEST_PREFIX}/lib)  # For NVRTC and hiprtc.
endif()

# What a user runs; `all` adds the tests.
add_custom_target(product)

add_subdirectory(support)
add_subdirectory(ir)
add_subdirectory(compiler)
add_subdirectory(autotune)
add_subdirectory(runtime)
if(JITATTN_ONNXRUNTIME)
  add_subdirectory(integrations/onnxruntime)
endif()
add_subdirectory(tools/cli)
add_subdirectory(tools/opt)
if(JITATTN_PYTHON)
  add_subdirectory(python)
endif()
add_subdirectory(tools/simulator)
if(JITATTN_SANITIZE)
  # A sanitizer's runtime is in the program, so shared libraries leave its symbols undefined.
  target_link_options(jitattn PRIVATE -Wl,-z,undefs)
  target_link_options(jitattn_sim PRIVATE -Wl,-z,undefs)
endif()

if(JITATTN_TEST_PREFIX)
  enable_testing()
  find_package(GTest REQUIRED)
  set(pytest ${JITATTN_TEST_PREFIX}/bin/python -m pytest)
  add_subdirectory(tests)
  add_subdirectory(tools/benchmarks)
  add_subdirectory(tests/simulator)
endif()
