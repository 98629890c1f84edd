# Stands in for find_package(Python) when cross-compiling. All that nanobind needs follows from Python_INCLUDE_DIR,
# so the target's interpreter is never run. Give nanobind_DIR too.
file(STRINGS "${Python_INCLUDE_DIR}/patchlevel.h" minor REGEX "define PY_MINOR_VERSION")
string(REGEX MATCH "[0-9]+" minor "${minor}")
set(Python_VERSION 3.${minor})
set(Python_INCLUDE_DIRS "${Python_INCLUDE_DIR}")
add_executable(Python::Interpreter IMPORTED)
add_library(Python::Module INTERFACE IMPORTED)

if(WIN32)
  set(NB_SUFFIX .cp3${minor}-win_amd64.pyd)
  # MinGW links against a DLL directly.
  target_link_libraries(Python::Module INTERFACE "${Python_INCLUDE_DIR}/../python3${minor}.dll")
else()
  set(NB_SUFFIX .cpython-3${minor}-${CMAKE_SYSTEM_PROCESSOR}-linux-gnu.so)
endif()
set(NB_SUFFIX_S ${NB_SUFFIX})
