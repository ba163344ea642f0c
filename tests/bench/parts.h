// Each prints its rows.
#pragma once

namespace rdmacg::bench {

void measure_charging();
void measure_bystanders();
void measure_opening();
void measure_ranks();
void measure_waits();
void measure_scale();
void measure_fairness();
void measure_history();
void measure_metrics();
void measure_fleet();
void measure_isolation();
void measure_real_verbs();
void measure_data_path();
void measure_status();
void measure_kernel_meter();
void measure_guarantee();
void measure_kernel_memory();

}  // namespace rdmacg::bench
