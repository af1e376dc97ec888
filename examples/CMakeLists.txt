# A project of its own, which finds an installed fp8d.
cmake_minimum_required(VERSION 3.16)
project(fp8d_examples C)

find_package(fp8d 0.1 REQUIRED)
add_executable(delayed_scaling delayed_scaling.c)
target_link_libraries(delayed_scaling PRIVATE fp8d::fp8d)
