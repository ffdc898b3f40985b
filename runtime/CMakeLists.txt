find_package(dlpack REQUIRED)
find_file(DLPACK_HEADER dlpack/dlpack.h REQUIRED)

add_library(jitattn_headers INTERFACE)
target_include_directories(jitattn_headers INTERFACE include)
target_link_libraries(jitattn_headers INTERFACE dlpack::dlpack)

add_subdirectory(devices)

jitattn_layer(options FOLDERS options USES headers support)
jitattn_layer(call FOLDERS call USES devices options)
jitattn_layer(verify FOLDERS verify USES devices)
jitattn_layer(engine FOLDERS engine USES call verify)
jitattn_layer(api FOLDERS api USES engine)
target_compile_definitions(jitattn_api PRIVATE JITATTN_VERSION="${PROJECT_VERSION}")

# Everything but SQLite is linked in and hidden, since the process may hold other LLVMs. SQLite is
# shared on purpose: two copies in one process break each other's file locks.
add_library(jitattn SHARED $<TARGET_OBJECTS:jitattn_api>)
target_link_libraries(jitattn PUBLIC $<BUILD_INTERFACE:jitattn_headers> PRIVATE jitattn_api)
target_link_options(jitattn PRIVATE -static-libstdc++ -static-libgcc -Wl,-z,defs -Wl,-z,nodelete
  -Wl,--wrap=__cxa_atexit -Wl,--strip-debug -Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/api/exports.map)
set_target_properties(jitattn PROPERTIES
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/api/exports.map)
add_dependencies(product jitattn)

add_library(jitattn::jitattn ALIAS jitattn)

jitattn_install(jitattn ${CMAKE_INSTALL_LIBDIR} $ORIGIN EXPORT jitattn)
target_include_directories(jitattn INTERFACE $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
install(DIRECTORY include/jitattn TYPE INCLUDE)
install(FILES ${DLPACK_HEADER} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/jitattn/dlpack)

include(CMakePackageConfigHelpers)
set(package ${CMAKE_INSTALL_LIBDIR}/cmake/jitattn)
install(EXPORT jitattn NAMESPACE jitattn:: FILE jitattnConfig.cmake DESTINATION ${package})
write_basic_package_version_file(jitattnConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/jitattnConfigVersion.cmake DESTINATION ${package})
file(RELATIVE_PATH headers ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(jitattn.pc.in jitattn.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/jitattn.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
