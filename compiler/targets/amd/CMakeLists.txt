find_package(LLD REQUIRED CONFIG)
llvm_map_components_to_libnames(lld_needs
  bitwriter codegen debuginfodwarf demangle lto object option passes targetparser)
foreach(library lldCommon lldELF)
  jitattn_relink(${library} LLVM "${lld_needs}")
endforeach()
if(TARGET zstd::libzstd_static)
  jitattn_relink(lldELF zstd::libzstd_shared zstd::libzstd_static)
endif()

# lld starts every back end that LLVM has. Empty functions keep those that we never use out.
set(stubs "")
foreach(target ${LLVM_TARGETS_TO_BUILD})
  set(parts "")
  if(NOT target STREQUAL AMDGPU)
    list(APPEND parts AsmParser)
  endif()
  if(NOT target MATCHES "^(AMDGPU|NVPTX|${LLVM_NATIVE_ARCH})$")
    list(APPEND parts TargetInfo Target TargetMC AsmPrinter)
  endif()
  foreach(part ${parts})
    string(APPEND stubs "extern \"C\" void LLVMInitialize${target}${part}() {}\n")
  endforeach()
endforeach()
file(CONFIGURE OUTPUT unused_back_ends.cc CONTENT "${stubs}")

jitattn_layer(amd_target
  FOLDERS . hazards lds matrix mfma wmma
  SOURCES ${CMAKE_CURRENT_BINARY_DIR}/unused_back_ends.cc
  USES gpu_target
  LINKS lldELF)
