megalith_layer(monitor megalith_base)
