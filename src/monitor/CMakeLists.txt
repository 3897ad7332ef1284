megalith_layer(monitor megalith_base)
megalith_embed(monitor wandb_bridge.py kWandbBridge)
