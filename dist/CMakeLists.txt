# What is installed. Every rule is in this folder, so that scripts/install can run them alone:
# `cmake --install` also writes to the build folder, as whoever installs.
set(here ${CMAKE_CURRENT_BINARY_DIR})
set(libdir ${CMAKE_INSTALL_LIBDIR})

# libhutch.a is one object, in which only the API is global: a name such as buffer_printf must not
# meet a program's own. It holds llhttp where the distribution has that only as sources.
set(objects $<TARGET_OBJECTS:hutch_objects> $<TARGET_OBJECTS:hutch_installed>)
set(dependencies ${HUTCH_LIBRARIES})
if(TARGET llhttp)
    list(APPEND objects $<TARGET_FILE:llhttp>)
    list(REMOVE_ITEM dependencies llhttp)
endif()
add_custom_command(OUTPUT libhutch.a DEPENDS ${objects} COMMAND_EXPAND_LISTS VERBATIM
                   COMMAND ${CMAKE_LINKER} -r -o hutch.o ${objects}
                   COMMAND ${CMAKE_OBJCOPY} --strip-debug --wildcard --keep-global-symbol=hutch_*
                           hutch.o
                   COMMAND ${CMAKE_AR} rcsD libhutch.a hutch.o)

# For the Built-Using field of the .deb.
set(archives "")
foreach(name ${dependencies} cares z)
    string(APPEND archives "${${name}_STATIC}\n")
endforeach()
if(TARGET llhttp)
    string(APPEND archives "${LLHTTP_SOURCES}/llhttp.c\n")
endif()
file(WRITE ${here}/static-libraries ${archives})

file(GLOB man_sources CONFIGURE_DEPENDS man/*)
add_custom_command(OUTPUT man1/hutch.1 DEPENDS hutch hutch-main ${man_sources} VERBATIM
                   COMMAND ${CMAKE_COMMAND} -E rm -rf man1
                   COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/man/generate $<TARGET_FILE:hutch> man1)

add_custom_target(product ALL DEPENDS libhutch.a man1/hutch.1)
add_dependencies(product ${HUTCH_PROGRAMS} hutch_shared)

file(RELATIVE_PATH command /bin /${HUTCH_HELPERS}/hutch)
file(CREATE_LINK ${command} ${here}/hutch SYMBOLIC)
install(FILES ${here}/hutch DESTINATION bin)
install(TARGETS ${HUTCH_PROGRAMS} DESTINATION ${HUTCH_HELPERS})
install(PROGRAMS completion/hutch-complete DESTINATION ${HUTCH_HELPERS})

install(TARGETS hutch_shared DESTINATION ${libdir})
install(FILES ${here}/libhutch.a DESTINATION ${libdir})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/hutch DESTINATION include)

file(RELATIVE_PATH libdir_to_prefix /prefix/${libdir} /prefix)
string(REGEX REPLACE /$ "" libdir_to_prefix ${libdir_to_prefix})
list(TRANSFORM dependencies PREPEND -l OUTPUT_VARIABLE link_flags)
list(JOIN link_flags " " link_flags)
configure_file(hutch.pc.in hutch.pc @ONLY)
configure_file(hutch-config.cmake.in hutch-config.cmake @ONLY)
include(CMakePackageConfigHelpers)
write_basic_package_version_file(hutch-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${here}/hutch.pc DESTINATION ${libdir}/pkgconfig)
install(FILES ${here}/hutch-config.cmake ${here}/hutch-config-version.cmake
        DESTINATION ${libdir}/cmake/hutch)

install(DIRECTORY ${here}/man1 DESTINATION share/man)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs DESTINATION share/doc/hutch)
install(FILES ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/LICENSE
        DESTINATION share/doc/hutch)
install(FILES completion/hutch.bash DESTINATION share/bash-completion/completions RENAME hutch)
install(FILES completion/hutch.zsh DESTINATION share/zsh/site-functions RENAME _hutch)
install(FILES completion/hutch.fish DESTINATION share/fish/vendor_completions.d)
install(FILES apparmor.profile DESTINATION share/hutch)
install(FILES hutch-serve.service DESTINATION lib/systemd/user)

# Last, the list that `make uninstall` goes by.
install(CODE [[
    set(manifest "${CMAKE_INSTALL_PREFIX}/share/hutch/manifest")
    set(text "")
    foreach(path IN LISTS CMAKE_INSTALL_MANIFEST_FILES manifest)
        cmake_path(RELATIVE_PATH path BASE_DIRECTORY "${CMAKE_INSTALL_PREFIX}/")
        string(APPEND text "${path}\n")
    endforeach()
    file(WRITE "$ENV{DESTDIR}${manifest}" "${text}")
]])
