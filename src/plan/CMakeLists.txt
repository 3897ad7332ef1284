megalith_layer(plan megalith_train)
