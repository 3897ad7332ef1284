megalith_layer(infer megalith_engine)
