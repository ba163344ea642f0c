// An audit report in words, for audit and doctor.
#pragma once

#include "model/node_report.h"

namespace rdmacg::cli {

struct AuditLine {
  std::string finding;
  std::string remedy;
};

std::vector<AuditLine> audit_lines(const model::AuditReport& report);

}  // namespace rdmacg::cli
