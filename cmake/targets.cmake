# Compiler settings for every target of the project. They are private: users' code keeps its own.
function(holdall_compile_options target)
  # Without errno, square roots vectorise.
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wshadow -Wsuggest-override
                                           -Wno-missing-field-initializers -fno-math-errno)
  # Position-independent code could otherwise not inline its own functions.
  target_compile_options(${target} PRIVATE -fno-semantic-interposition)
  # GCC 12 reports overlapping copies in every "literal" + std::string.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict>)
  if(CMAKE_UNITY_BUILD)
    # GCC takes an included source for a header, where a type from an unnamed namespace would be a fault.
    target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
  endif()
  if(HOLDALL_WERROR)
    target_compile_options(${target} PRIVATE -Werror)
  endif()
  if(HOLDALL_SANITIZE STREQUAL "thread")
    # GCC warns that the sanitizer does not follow fences.
    target_compile_options(${target} PRIVATE -fsanitize=thread $<$<CXX_COMPILER_ID:GNU>:-Wno-tsan>)
    target_link_options(${target} PUBLIC -fsanitize=thread)
  elseif(HOLDALL_SANITIZE)
    target_compile_options(${target} PRIVATE -fsanitize=address,undefined -fno-sanitize-recover=all
                                             -fno-omit-frame-pointer -D_GLIBCXX_ASSERTIONS)
    # These checks add a quarter to the time to compile, and the address sanitizer sees each bad access anyway.
    target_compile_options(${target} PRIVATE -fno-sanitize=null,object-size,pointer-overflow,vptr)
    # Alignment adds a fifth, so it is checked only where files are read in place.
    if(NOT target MATCHES "^holdall_(io|data)$")
      target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fno-sanitize=alignment>)
    endif()
    target_link_options(${target} PUBLIC -fsanitize=address,undefined)
  endif()
endfunction()

# One folder of holdall/ as the target holdall::<name>.
function(holdall_library name)
  cmake_parse_arguments(ARG "" "" "SOURCES;PUBLIC;PRIVATE" ${ARGN})
  add_library(holdall_${name} STATIC ${ARG_SOURCES})
  add_library(holdall::${name} ALIAS holdall_${name})
  target_compile_features(holdall_${name} PUBLIC cxx_std_20)
  target_include_directories(holdall_${name} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
  target_link_libraries(holdall_${name} PUBLIC ${ARG_PUBLIC} PRIVATE ${ARG_PRIVATE} fmt::fmt)
  holdall_compile_options(holdall_${name})
  # Highway includes such a file in itself, once for each instruction set.
  list(FILTER ARG_SOURCES INCLUDE REGEX "(_kernels|floor|simd)\\.cpp$")
  set_source_files_properties(${ARG_SOURCES} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  if(HOLDALL_SANITIZE AND NOT HOLDALL_SANITIZE STREQUAL "thread")
    # In a kernel this check is as costly.
    set_source_files_properties(${ARG_SOURCES} PROPERTIES COMPILE_OPTIONS -fno-sanitize-address-use-after-scope)
  endif()
endfunction()

# A back end that the library `owner` loads on first use. Programs and the Python module look for it beside
# themselves, and in ../lib/holdall.
set(HOLDALL_PLUGIN_DIR ${PROJECT_BINARY_DIR}/lib/holdall)
add_custom_target(holdall_plugins)
function(holdall_plugin name owner source)
  add_library(holdall_${name} MODULE ${source})
  target_include_directories(holdall_${name} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(holdall_${name} PRIVATE ${ARGN})
  set_target_properties(holdall_${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${HOLDALL_PLUGIN_DIR}
                                                   CXX_VISIBILITY_PRESET hidden)
  holdall_compile_options(holdall_${name})
  add_dependencies(holdall_plugins holdall_${name})
  if(NOT PROJECT_IS_TOP_LEVEL)
    add_dependencies(holdall_${owner} holdall_${name})
    target_link_options(holdall_${owner} INTERFACE LINKER:-rpath,${HOLDALL_PLUGIN_DIR})
  endif()
  set_property(GLOBAL APPEND PROPERTY HOLDALL_PLUGINS holdall_${name})
endfunction()

# A plug-in on gRPC. Its source includes the code that is generated from `proto`.
function(holdall_grpc_plugin name source proto)
  if(NOT TARGET gRPC::grpc++)
    return()
  endif()
  get_filename_component(stem ${proto} NAME_WE)
  get_filename_component(folder ${proto} DIRECTORY)
  set(out ${PROJECT_BINARY_DIR}/generated)
  set(generated ${out}/${stem}.pb.cc ${out}/${stem}.grpc.pb.cc)
  file(MAKE_DIRECTORY ${out})
  add_custom_command(OUTPUT ${generated} ${out}/${stem}.pb.h ${out}/${stem}.grpc.pb.h
    COMMAND ${PROTOC} --proto_path=${folder} --cpp_out=${out} --grpc_out=${out}
            --plugin=protoc-gen-grpc=${GRPC_CPP_PLUGIN} ${proto}
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR} DEPENDS ${proto})
  # That way gRPC's headers are compiled once, not three times.
  set_source_files_properties(${generated} PROPERTIES HEADER_FILE_ONLY ON)
  holdall_plugin(${name} distributed "${source};${generated}" gRPC::grpc++ Threads::Threads)
  target_include_directories(holdall_${name} SYSTEM PRIVATE ${out})
endfunction()
