cmake_minimum_required(VERSION 3.22)
project(early_stopping LANGUAGES CXX)

find_package(megalith 0.1 REQUIRED)

add_executable(early_stopping early_stopping.cpp)
target_link_libraries(early_stopping PRIVATE megalith::megalith)
