# coding=utf-8
def outer_factory():

    def inner_factory(ag__):

        def tf__lengths(x: tf.Tensor) -> list[Any]:
            """Gives each axis's length: a number where the graph knows it, and otherwise a tensor."""
            with ag__.FunctionScope('lengths', 'fscope', ag__.STD) as fscope:
                do_return = False
                retval_ = ag__.UndefinedReturnValue()
                try:
                    do_return = True
                    retval_ = [ag__.if_exp(ag__.ld(known) is None, lambda: ag__.converted_call(ag__.ld(tf).shape, (ag__.ld(x),), None, fscope)[ag__.ld(axis)], lambda: ag__.ld(known), 'known is None') for axis, known in ag__.converted_call(ag__.ld(enumerate), (ag__.ld(x).shape,), None, fscope)]
                except:
                    do_return = False
                    raise
                return fscope.ret(retval_, do_return)
        return tf__lengths
    return inner_factory