megalith_layer(monitor megalith_base)
target_include_directories(megalith_monitor SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})

# The program carries the bridge's text, so that there is nothing to install beside it.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS wandb_bridge.py)
file(READ wandb_bridge.py bridge)
file(CONFIGURE OUTPUT wandb_bridge.h @ONLY
     CONTENT "#pragma once\ninline constexpr const char* kWandbBridge = R\"python(@bridge@)python\";\n")
target_include_directories(megalith_monitor PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
