# The compiled engine: one library for each instruction set. It links to neither torch nor Python.
cmake_minimum_required(VERSION 3.18)
project(tgx LANGUAGES CXX)

option(TGX_STRICT "Treat the compiler's warnings as errors" OFF)
option(TGX_SANITIZE "Build one library with AddressSanitizer and UBSan, on vectors as wide as AVX-512's" OFF)

if(NOT CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang")
  message(FATAL_ERROR "The engine is written with the vector types of GCC and Clang")
endif()
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -ftree-vectorize")

# A library's name holds a hash of its sources, so Python never loads one that is out of date.
file(GLOB sources CONFIGURE_DEPENDS tgx/_ops/*/*.cpp tgx/_ops/*/*.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${sources})
foreach(source IN LISTS sources)
  file(SHA256 ${source} hash)
  list(APPEND hashes ${hash})
endforeach()
list(SORT hashes)
string(SHA256 hash "${hashes}")
string(SUBSTRING ${hash} 0 12 hash)

function(add_engine name)
  add_library(${name} MODULE ${sources})
  set_target_properties(${name} PROPERTIES PREFIX "" OUTPUT_NAME ${name}-${hash} SUFFIX .so)
  target_include_directories(${name} PRIVATE tgx/_ops)
  target_compile_options(${name} PRIVATE -ffp-contract=fast -Wall -Wextra -Wno-psabi ${ARGN})
  target_compile_options(${name} PRIVATE $<$<BOOL:${TGX_STRICT}>:-Werror>)
  install(TARGETS ${name} LIBRARY DESTINATION _tgx_engine)
endfunction()

if(TGX_SANITIZE)
  set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
  add_engine(sanitized -DTGX_VECTOR_BYTES=64 -O1 -g1 ${sanitizers})
  target_link_options(sanitized PRIVATE ${sanitizers})
  return()
endif()

add_engine(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64" AND NOT CMAKE_OSX_ARCHITECTURES MATCHES "arm64")
  add_engine(avx2 -mavx2 -mfma)
  add_engine(avx512 -mavx512f -mavx512vl -mavx512dq -mavx512bw -mfma)
endif()

# An editable install puts the checkout on the path, where PYTHONPATH can still come before it.
if(SKBUILD_STATE STREQUAL "editable")
  file(WRITE ${CMAKE_BINARY_DIR}/tgx.pth "${CMAKE_SOURCE_DIR}\n")
  install(FILES ${CMAKE_BINARY_DIR}/tgx.pth DESTINATION .)
endif()
