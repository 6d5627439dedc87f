find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)

file(GLOB_RECURSE headers CONFIGURE_DEPENDS ../include/*.h)
add_custom_command(
  OUTPUT _cffi.c
  COMMAND Python::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/emit_cffi.py _cffi.c
  DEPENDS emit_cffi.py ${headers})
python_add_library(_cffi MODULE WITH_SOABI ${CMAKE_CURRENT_BINARY_DIR}/_cffi.c)
target_compile_options(_cffi PRIVATE -w) # generated code

file(GLOB glue CONFIGURE_DEPENDS *.c)
python_add_library(_glue MODULE WITH_SOABI ${glue})

foreach(module _cffi _glue)
  target_link_libraries(${module} PRIVATE fasttok)
  set_target_properties(${module} PROPERTIES INSTALL_RPATH "$ORIGIN")
endforeach()
install(TARGETS fasttok _cffi _glue LIBRARY DESTINATION vllm_fasttok/core)
