// C functions that hand their arguments to Python ones. A ctypes callback would do, but that it
// cannot raise, and that it crashes when CuPy frees its modules after Python has shut down.
#include <type_traits>

// Declared here, as Python's headers may not be installed.
struct PyObject;
extern "C" {
extern PyObject _Py_NoneStruct;
int Py_IsInitialized();
void Py_IncRef(PyObject*);
void Py_DecRef(PyObject*);
PyObject* PyObject_CallFunction(PyObject*, const char*, ...);
long long PyLong_AsLongLong(PyObject*);
double PyFloat_AsDouble(PyObject*);
}

template <class T>
constexpr bool IS_OBJECT = std::is_same_v<T, PyObject*>;

// Cython looks for an exception when an int is -1, and when anything else is 0.
template <class Result>
Result result_of(PyObject* answer) {
  if constexpr (IS_OBJECT<Result>) {
    return answer;
  } else {
    if (!answer) return std::is_same_v<Result, int> ? -1 : 0;
    Result result;
    if constexpr (std::is_same_v<Result, float>) {
      result = PyFloat_AsDouble(answer);
    } else {
      result = PyLong_AsLongLong(answer);
    }
    Py_DecRef(answer);
    return result;
  }
}

template <PyObject** function, class Result, class... Arguments>
Result forward(Arguments... arguments) {
  if (!Py_IsInitialized()) {
    if constexpr (!IS_OBJECT<Result>) return 0;
    Py_IncRef(&_Py_NoneStruct);
    return result_of<Result>(&_Py_NoneStruct);
  }
  const char format[] = {'(', (IS_OBJECT<Arguments> ? 'O' : 'L')..., ')', 0};
  return result_of<Result>(PyObject_CallFunction(*function, format, (long long)arguments...));
}
