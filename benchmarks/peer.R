# Times one R peer for harness.py. Prints its answer, then the median seconds.
folder <- commandArgs(TRUE)[1]
if (!requireNamespace("jsonlite", quietly = TRUE)) quit(status = 3)
task <- jsonlite::fromJSON(file.path(folder, "task.json"))
for (name in task$libraries) {
  if (!suppressMessages(require(name, character.only = TRUE, quietly = TRUE))) quit(status = 3)
}
if ("fixest" %in% task$libraries) {
  setFixest_nthreads(task$threads)
  setFixest_notes(FALSE)
}
values <- readBin(file.path(folder, "data"), "double", task$rows * length(task$names))
d <- setNames(as.data.frame(matrix(values, task$rows)), task$names)
for (name in task$text) d[[name]] <- sprintf("level %04d", d[[name]])
for (name in task$whole) d[[name]] <- as.integer(d[[name]])
rm(values)

code <- parse(text = task$code)
times <- c()
while (length(times) < 2 || (sum(times[-1]) < 0.5 && length(times) < 50)) {
  start <- Sys.time()
  answer <- eval(code)
  times <- c(times, as.numeric(Sys.time() - start, units = "secs"))
  if (times[1] > 2) break
}
cat(sprintf("%.17g", c(answer, if (length(times) > 1) median(times[-1]) else times)), sep = "\n")
