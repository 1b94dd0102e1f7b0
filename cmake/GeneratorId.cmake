# A script. It writes OUTPUT, which defines a hash of the version LLVM and of the sources under ROOT.
file(GLOB_RECURSE sources RELATIVE ${ROOT} ${ROOT}/src/* ${ROOT}/include/* ${ROOT}/cmake/*)
set(hashes ${LLVM})
foreach(source ${sources})
  file(SHA256 ${ROOT}/${source} hash)
  list(APPEND hashes ${source} ${hash})
endforeach()
string(SHA256 id "${hashes}")
file(WRITE ${OUTPUT} "namespace supple {\nconst char* generator_id() { return \"${id}\"; }\n}\n")
