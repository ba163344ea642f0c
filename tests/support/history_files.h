// History files as an administrator or release 0.1.0 would handle them. Failures throw std::runtime_error.
#pragma once

#include <functional>
#include <memory>

#include "model/event.h"
#include "model/group_report.h"

struct sqlite3;

namespace rdmacg::test {

// Another program that has the file open, such as the sqlite3 shell.
class SqlSession {
 public:
  explicit SqlSession(const std::string& path);

  // The rows as the shell prints them: "1|a\n2|b\n".
  std::string operator()(const std::string& sql);

 private:
  std::unique_ptr<sqlite3, int (*)(sqlite3*)> handle_;
};

// A Slurm job that ended an hour ago, with four limits on each of `devices` devices. Its id and its job are `number`.
model::Finished finished_job(std::int64_t number, int devices = 1);
// Its refusal, with every field filled.
model::Event refusal_in_job(std::int64_t number);

// Writes a file of version 1, with `record(1)` to `record(count)` and the refusals of jobs 1 to `events`.
void write_version1_history(const std::string& path, std::int64_t count,
                            const std::function<model::Finished(std::int64_t)>& record, std::int64_t events = 0);

// A file that a release stored on `day`, such as "2026-12-30", as if that had been yesterday. So no record is ever old
// enough to be dropped.
std::string dated_yesterday(const std::string& path, const std::string& day);
// The same for a history.db of version 2.
void copy_dated_yesterday(const std::string& path, const std::string& day, const std::string& copy);

}  // namespace rdmacg::test
