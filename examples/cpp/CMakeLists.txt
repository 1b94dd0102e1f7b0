cmake_minimum_required(VERSION 3.25)
project(embed LANGUAGES CXX)

find_package(supple REQUIRED)
add_executable(embed embed.cpp)
target_link_libraries(embed PRIVATE supple::supple)
add_executable(rms_norm rms_norm.cpp)
target_link_libraries(rms_norm PRIVATE supple::supple)
