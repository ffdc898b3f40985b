# cmake -S integrations/ggml -B FOLDER -DLLAMA_CPP=SOURCE_TREE -DCMAKE_PREFIX_PATH=JITATTN_PREFIX
cmake_minimum_required(VERSION 3.20)
project(ggml_jitattn LANGUAGES CXX)

set(LLAMA_CPP "" CACHE PATH "The source tree of llama.cpp, or of anything else with a ggml folder")
set(ggml ${LLAMA_CPP}/ggml)
if(NOT EXISTS ${ggml}/src/ggml-backend-impl.h)
  message(FATAL_ERROR "LLAMA_CPP must be the source tree of the llama.cpp that you run, "
    "but '${LLAMA_CPP}' has no ggml/src/ggml-backend-impl.h.")
endif()

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ggml}/CMakeLists.txt)
file(READ ${ggml}/CMakeLists.txt text)
foreach(part MAJOR MINOR PATCH)
  if(NOT text MATCHES "set\\(GGML_VERSION_${part} ([0-9]+)\\)")
    message(FATAL_ERROR "${ggml} states no version. Use a newer llama.cpp.")
  endif()
  list(APPEND version ${CMAKE_MATCH_1})
endforeach()
list(JOIN version . version)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
find_package(jitattn 0.1 REQUIRED)
find_package(Threads REQUIRED)

add_library(ggml-jitattn MODULE
  attention.cc cpu_hook.cc device.cc entry.cc graph.cc host.cc mask.cc node.cc preload.cc team.cc)
target_compile_features(ggml-jitattn PRIVATE cxx_std_20)
target_compile_definitions(ggml-jitattn PRIVATE JITATTN_GGML_VERSION="${version}")
target_compile_options(ggml-jitattn PRIVATE -Wall -Wextra -Wno-missing-field-initializers)
target_include_directories(ggml-jitattn SYSTEM PRIVATE ${ggml}/include ${ggml}/src)
target_link_libraries(ggml-jitattn PRIVATE jitattn::jitattn Threads::Threads ${CMAKE_DL_LIBS})
# It links no ggml, so that any version can load it and be told what is wrong. It is never unloaded,
# because ggml's CPU device keeps a pointer into it.
target_link_options(ggml-jitattn PRIVATE -static-libstdc++ -static-libgcc -Wl,--as-needed
  -Wl,-z,defs -Wl,-z,nodelete -Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
