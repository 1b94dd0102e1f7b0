// Runs a saved BERT-like encoder on one sentence, and prints its first token's vector exactly.
//
//   supple convert model.onnx model.supple
//   serve model.supple
#include <stdio.h>
#include <supple/runtime.h>

static int report_failure(void) {
  fprintf(stderr, "%s\n", supple_last_error());
  return 1;
}

static int embed(const supple_program* program) {
  const int64_t shape[] = {1, 4};
  const int64_t ids[] = {101, 7592, 2088, 102};
  const int64_t mask[] = {1, 1, 1, 1};
  const int64_t types[] = {0, 0, 0, 0};
  const supple_input inputs[] = {{.dtype = SUPPLE_I64, .rank = 2, .shape = shape, .data = ids},
                                 {.dtype = SUPPLE_I64, .rank = 2, .shape = shape, .data = mask},
                                 {.dtype = SUPPLE_I64, .rank = 2, .shape = shape, .data = types}};
  supple_output hidden = {0};
  if (supple_run(program, inputs, 3, &hidden, 1) != SUPPLE_OK) return report_failure();

  const float* values = hidden.data;
  for (int64_t i = 0; i < hidden.shape[2]; ++i) printf("%.9g\n", values[i]);
  supple_free_output(&hidden);
  return 0;
}

int main(int argc, char** argv) {
  if (argc != 2) {
    fprintf(stderr, "usage: serve MODEL.supple\n");
    return 2;
  }
  supple_program* program = NULL;
  if (supple_load(argv[1], 0, NULL, &program) != SUPPLE_OK) return report_failure();
  const int status = embed(program);
  supple_free_program(program);
  return status;
}
