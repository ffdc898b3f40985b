find_path(JITATTN_SIM_CUDA_INCLUDE_DIR cuda.h
  PATH_SUFFIXES targets/x86_64-linux/include targets/sbsa-linux/include REQUIRED)

# Memory, races, counters and reports, for any instruction set.
add_library(jitattn_sim_core STATIC
  core/counters.cc
  core/fault.cc
  core/global_memory.cc
  core/grid.cc
  core/minifloat.cc
  core/race_detector.cc)
target_include_directories(jitattn_sim_core PUBLIC ${PROJECT_SOURCE_DIR})
# A simulated multiply and add must round twice, whatever the host can fuse.
target_compile_options(jitattn_sim_core PUBLIC -ffp-contract=off -fno-math-errno)
target_link_libraries(jitattn_sim_core PUBLIC Threads::Threads)

add_library(jitattn_sim_ptx STATIC
  ptx/barriers.cc
  ptx/decode/control_flow.cc
  ptx/decode/decoder.cc
  ptx/decode/kernel_builder.cc
  ptx/decode/symbols.cc
  ptx/instructions/async_copy.cc
  ptx/instructions/atomic.cc
  ptx/instructions/bits.cc
  ptx/instructions/convert.cc
  ptx/instructions/float.cc
  ptx/instructions/integer.cc
  ptx/instructions/matrix.cc
  ptx/instructions/mbarrier.cc
  ptx/instructions/memory.cc
  ptx/instructions/move.cc
  ptx/instructions/sync.cc
  ptx/instructions/tensor_copy.cc
  ptx/instructions/warpgroup.cc
  ptx/interpreter.cc
  ptx/launch.cc
  ptx/mbarriers.cc
  ptx/memory_access.cc
  ptx/memory_polls.cc
  ptx/module.cc
  ptx/tcgen05/descriptors.cc
  ptx/tcgen05/instructions.cc
  ptx/tcgen05/ordering.cc
  ptx/tcgen05/product.cc
  ptx/tcgen05/tensor_memory.cc
  ptx/tcgen05/transfer.cc
  ptx/tensor_box.cc
  ptx/text/lexer.cc
  ptx/text/parser.cc
  ptx/warpgroups.cc
  ptx/wgmma_state.cc)
target_link_libraries(jitattn_sim_ptx PUBLIC jitattn_sim_core)

add_library(jitattn_sim_gcn STATIC
  gcn/code_object.cc
  gcn/decoder.cc
  gcn/hazards/alu_hazards.cc
  gcn/hazards/wait_states.cc
  gcn/instructions/addressing.cc
  gcn/instructions/atomics.cc
  gcn/instructions/control.cc
  gcn/instructions/conversions.cc
  gcn/instructions/cross_lane.cc
  gcn/instructions/dpp.cc
  gcn/instructions/floats.cc
  gcn/instructions/integers.cc
  gcn/instructions/lanewise.cc
  gcn/instructions/lds.cc
  gcn/instructions/matrix.cc
  gcn/instructions/memory.cc
  gcn/instructions/scalar.cc
  gcn/launch.cc
  gcn/spelling.cc
  gcn/statement.cc
  gcn/waits.cc)
llvm_map_components_to_libnames(disassembler amdgpudesc amdgpudisassembler amdgpuinfo object)
target_link_libraries(jitattn_sim_gcn PUBLIC jitattn_sim_core PRIVATE llvm_headers ${disassembler})

add_library(jitattn_sim SHARED
  cuda/control.cc
  cuda/device_api.cc
  cuda/driver.cc
  cuda/memory_api.cc
  cuda/module_api.cc
  cuda/node_api.cc
  cuda/stream_api.cc
  cuda/tensor_map_api.cc
  hip/module_api.cc
  hip/runtime_api.cc)
target_include_directories(jitattn_sim PUBLIC include)
target_include_directories(jitattn_sim SYSTEM PRIVATE ${JITATTN_SIM_CUDA_INCLUDE_DIR})
target_link_libraries(jitattn_sim PRIVATE jitattn_sim_gcn jitattn_sim_ptx)
target_link_options(jitattn_sim PRIVATE -static-libstdc++ -static-libgcc -Wl,-z,defs,-z,nodelete
  -Wl,--strip-debug,-Bsymbolic
  -Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
# The version script decides what is exported; cuda.h's declarations carry no visibility.
set_target_properties(jitattn_sim PROPERTIES
  CXX_VISIBILITY_PRESET default
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

add_dependencies(product jitattn_sim)
jitattn_install(jitattn_sim ${CMAKE_INSTALL_LIBDIR} $ORIGIN)
install(FILES include/jitattn_sim.h DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
