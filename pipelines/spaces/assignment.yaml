# SimOTA and the loss alone: both λs, the radius, the rule and top-k.
assign.rule: {choice: [box_and_center, center]}
assign.center_radius: {uniform: [1, 3.5]}
assign.iou_weight: {uniform: [1, 6]}
assign.top_k: {int: [5, 20]}
loss.box_weight: {log: [2, 10]}
