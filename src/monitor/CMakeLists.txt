megalith_layer(monitor megalith_base)
target_include_directories(megalith_monitor SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
megalith_embed(monitor wandb_bridge.py kWandbBridge)
