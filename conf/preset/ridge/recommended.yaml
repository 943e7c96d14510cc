personalise: ${faircfl.joins_sites:${oc.select:data.client,null},${data._target_},${oc.select:train_alone,false}}
# Where the clients and tasks are made up, every row counts alike, and not every task.
balance: ${faircfl.when:${faircfl.is_plain_file:${oc.select:data.client,null},${oc.select:data.task,null},${data._target_}},0.0,0.4}
