personalise: ${faircfl.joins_sites:${oc.select:data.client,null},${data._target_},${oc.select:train_alone,false}}
