find_path(ONNXRUNTIME_HEADERS onnxruntime_ep_c_api.h REQUIRED NO_CACHE NO_DEFAULT_PATH
  PATHS ${JITATTN_ONNXRUNTIME}
  PATH_SUFFIXES include include/onnxruntime include/onnxruntime/core/session)

# It sees only jitattn's public headers, and links nothing of ONNX Runtime, which hands it its API.
jitattn_layer(onnxruntime_provider FOLDERS . operators USES headers)
target_include_directories(jitattn_onnxruntime_provider SYSTEM PUBLIC ${ONNXRUNTIME_HEADERS})

add_library(onnxruntime-jitattn MODULE $<TARGET_OBJECTS:jitattn_onnxruntime_provider>)
target_link_libraries(onnxruntime-jitattn PRIVATE jitattn Threads::Threads)
target_link_options(onnxruntime-jitattn PRIVATE -static-libstdc++ -static-libgcc -Wl,-z,nodelete
  -Wl,--strip-debug -Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
if(NOT JITATTN_SANITIZE)
  target_link_options(onnxruntime-jitattn PRIVATE -Wl,-z,defs)
endif()
set_target_properties(onnxruntime-jitattn PROPERTIES
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
add_dependencies(product onnxruntime-jitattn)
jitattn_install(onnxruntime-jitattn ${CMAKE_INSTALL_LIBDIR} $ORIGIN)

if(JITATTN_PYTHON)
  # Where a wheel has it, for jitattn.onnxruntime to find.
  set(folder ${PROJECT_BINARY_DIR}/python/jitattn/lib)
  file(MAKE_DIRECTORY ${folder})
  file(CREATE_LINK ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libonnxruntime-jitattn.so
    ${folder}/libonnxruntime-jitattn.so SYMBOLIC)
endif()
