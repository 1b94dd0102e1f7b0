// Runs a saved BERT-like encoder on one sentence, and prints its first token's vector exactly.
//
//   supple convert model.onnx model.supple
//   serve model.supple
#include <stdio.h>
#include <string.h>
#include <supple/runtime.h>

static int report_failure(void) {
  fprintf(stderr, "%s\n", supple_last_error());
  return 1;
}

enum { max_tensors = 8 };

static int embed(const supple_program* program) {
  const int64_t shape[] = {1, 4};
  const int64_t ids[] = {101, 7592, 2088, 102};
  const int64_t mask[] = {1, 1, 1, 1};
  const int64_t types[] = {0, 0, 0, 0};
  const size_t input_count = supple_input_count(program);
  const size_t output_count = supple_output_count(program);
  supple_input inputs[max_tensors];
  supple_output outputs[max_tensors] = {0};
  if (input_count > max_tensors || output_count > max_tensors || output_count == 0 ||
      supple_output_info(program, 0)->dtype != SUPPLE_F32 ||
      supple_output_info(program, 0)->rank == 0) {
    fprintf(stderr, "this example takes an encoder whose first output is f32 vectors\n");
    return 1;
  }
  for (size_t i = 0; i < input_count; ++i) {
    const char* name = supple_input_info(program, i)->name;
    inputs[i] = (supple_input){.dtype = SUPPLE_I64, .rank = 2, .shape = shape, .data = ids};
    if (strcmp(name, "attention_mask") == 0) inputs[i].data = mask;
    if (strcmp(name, "token_type_ids") == 0) inputs[i].data = types;
  }
  if (supple_run(program, inputs, input_count, outputs, output_count) != SUPPLE_OK)
    return report_failure();

  const float* values = outputs[0].data;
  const int64_t width = outputs[0].bytes > 0 ? outputs[0].shape[outputs[0].rank - 1] : 0;
  for (int64_t i = 0; i < width; ++i) printf("%.9g\n", values[i]);
  for (size_t i = 0; i < output_count; ++i) supple_free_output(&outputs[i]);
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
