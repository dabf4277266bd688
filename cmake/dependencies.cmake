# Every library comes from the distribution; scripts/install-packages lists the packages.
include(CheckLinkerFlag)
find_package(Threads REQUIRED)

# What is not found, so that one message can name it all.
set(lacking "")

# Defines the target `kind`::`name` for a library's file, or adds `wanted` to what is lacking.
macro(hutch_import kind name file wanted)
    if(${file} AND ${name}_INCLUDE)
        add_library(${kind}::${name} UNKNOWN IMPORTED)
        set_target_properties(${kind}::${name} PROPERTIES IMPORTED_LOCATION ${${file}}
                              INTERFACE_INCLUDE_DIRECTORIES ${${name}_INCLUDE})
    elseif(NOT ${file})
        list(APPEND lacking ${wanted})
    endif()
endmacro()

# Defines dep::NAME.
macro(hutch_dependency name header)
    find_path(${name}_INCLUDE ${header})
    if(NOT ${name}_INCLUDE)
        list(APPEND lacking ${header})
    endif()
    find_library(${name}_SHARED ${name})
    hutch_import(dep ${name} ${name}_SHARED lib${name}.so)
endmacro()

# Also defines static::NAME, for hutch's own programs: each shared object that a program loads
# costs about 0.2 ms, and `hutch run` has few to spare. Some releases of c-ares use the second name.
macro(hutch_static_dependency name header)
    hutch_dependency(${name} ${header})
    find_library(${name}_STATIC NAMES lib${name}.a lib${name}_static.a)
    hutch_import(static ${name} ${name}_STATIC lib${name}.a)
endmacro()

# What libhutch links with.
hutch_static_dependency(event_core event2/event.h)
hutch_static_dependency(jansson jansson.h)
hutch_static_dependency(unistring unistr.h)
hutch_static_dependency(nettle nettle/sha1.h)
hutch_static_dependency(pcre2-8 pcre2.h)
hutch_static_dependency(yaml yaml.h)
hutch_static_dependency(nghttp2 nghttp2/nghttp2.h)
hutch_static_dependency(protobuf-c protobuf-c/protobuf-c.h)
include(${CMAKE_CURRENT_LIST_DIR}/http-parser.cmake)
set(HUTCH_LIBRARIES event_core jansson unistring nettle pcre2-8 yaml nghttp2 protobuf-c
    ${HUTCH_HTTP_PARSER})

# These three are loaded on first use; see src/base/lazy.h.
hutch_dependency(wslay wslay/wslay.h)
hutch_static_dependency(sqlite3 sqlite3.h)
hutch_dependency(ssl openssl/ssl.h)

hutch_static_dependency(cares ares.h)
hutch_dependency(crypto openssl/bio.h)
hutch_static_dependency(z zlib.h)
hutch_dependency(archive archive.h)
hutch_dependency(seccomp seccomp.h)
if(HUTCH_TESTS)
    hutch_dependency(cmocka cmocka.h)
endif()

find_path(uthash_INCLUDE uthash.h)
if(NOT uthash_INCLUDE)
    list(APPEND lacking uthash.h)
endif()
find_program(PROTOC protoc-c)
if(NOT PROTOC)
    list(APPEND lacking protoc-c)
endif()
check_linker_flag(C -static-pie HUTCH_HAS_STATIC_LIBC)
if(NOT HUTCH_HAS_STATIC_LIBC AND NOT HUTCH_SANITIZE)
    unset(HUTCH_HAS_STATIC_LIBC CACHE) # to be asked again
    list(APPEND lacking libc.a)
endif()

if(lacking)
    list(JOIN lacking " " lacking)
    message(FATAL_ERROR "Not found: ${lacking}\n"
            "On Debian or Ubuntu, run `scripts/install-packages build`. Elsewhere, a .a file may "
            "be in a package of its own, such as glibc-static.")
endif()
