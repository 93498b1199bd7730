# find_package(falcon-cm) gives the targets falcon::cm and falcon::cm_static.

if(NOT TARGET falcon::cm)
  get_filename_component(_falcon_here "${CMAKE_CURRENT_LIST_DIR}" REALPATH)
  get_filename_component(_falcon_lib "${_falcon_here}/../.." ABSOLUTE)
  get_filename_component(_falcon_include "${_falcon_lib}/@INCLUDE@" ABSOLUTE)

  add_library(falcon::cm SHARED IMPORTED)
  set_target_properties(falcon::cm PROPERTIES
    IMPORTED_LOCATION "${_falcon_lib}/libfalcon_cm.so.0"
    IMPORTED_SONAME libfalcon_cm.so.0
    INTERFACE_INCLUDE_DIRECTORIES "${_falcon_include}")

  add_library(falcon::cm_static STATIC IMPORTED)
  set_target_properties(falcon::cm_static PROPERTIES
    IMPORTED_LOCATION "${_falcon_lib}/libfalcon_cm.a"
    INTERFACE_INCLUDE_DIRECTORIES "${_falcon_include}"
    INTERFACE_LINK_LIBRARIES "@SYSTEM_LIBRARIES@")

  unset(_falcon_here)
  unset(_falcon_lib)
  unset(_falcon_include)
endif()
