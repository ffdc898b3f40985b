set(cuda_folders targets/x86_64-linux targets/sbsa-linux)
list(TRANSFORM cuda_folders APPEND /include OUTPUT_VARIABLE includes)
list(TRANSFORM cuda_folders APPEND /lib OUTPUT_VARIABLE libraries)
find_path(JITATTN_CUDA_INCLUDE_DIR nvPTXCompiler.h PATH_SUFFIXES ${includes} REQUIRED)
find_library(JITATTN_PTX_COMPILER nvptxcompiler_static PATH_SUFFIXES ${libraries} REQUIRED)

jitattn_layer(nvidia_target
  FOLDERS . mma pipes wgmma tcgen05
  USES gpu_target
  LINKS ${JITATTN_PTX_COMPILER} Threads::Threads)
target_include_directories(jitattn_nvidia_target SYSTEM PUBLIC ${JITATTN_CUDA_INCLUDE_DIR})

include(CheckLinkerFlag)
set(script -Wl,--script=${CMAKE_CURRENT_SOURCE_DIR}/old_constructors.lds)
# Only lld understands the script, and only lld needs it.
check_linker_flag(CXX ${script} JITATTN_LINKER_IS_LLD)
if(JITATTN_LINKER_IS_LLD)
  target_link_options(jitattn_nvidia_target INTERFACE ${script})
endif()
