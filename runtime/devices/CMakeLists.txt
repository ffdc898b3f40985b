llvm_map_components_to_libnames(jitlink jitlink)
jitattn_layer(devices
  FOLDERS . cpu cuda gpu hip
  USES autotune headers
  LINKS ${jitlink} Threads::Threads ${CMAKE_DL_LIBS})
