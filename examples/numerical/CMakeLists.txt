cmake_minimum_required(VERSION 3.16)
project(dot C)

add_library(dot SHARED src/dot.c)
target_include_directories(dot PUBLIC src)

add_executable(driver tools/driver.c)
target_link_libraries(driver PRIVATE dot)

add_executable(reference tools/reference.c)
