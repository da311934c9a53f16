# Times R code for harness.py. Prints the last step's numbers, then each step's median seconds.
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

invisible(eval(parse(text = task$setup)))
steps <- lapply(task$steps, function(step) parse(text = step))
times <- NULL
while (NROW(times) < 2 || (sum(times[-1, ]) < 0.5 * length(steps)^0.5 && nrow(times) < 50)) {
  lap <- c()
  for (step in steps) {
    start <- Sys.time()
    answer <- eval(step)
    lap <- c(lap, as.numeric(Sys.time() - start, units = "secs"))
  }
  times <- rbind(times, lap)
  if (sum(times[1, ]) > 2 * length(steps)^0.5) break
}
if (nrow(times) > 1) times <- times[-1, , drop = FALSE]
cat(sprintf("%.17g", c(if (is.numeric(answer)) answer, apply(times, 2, median))), sep = "\n")
