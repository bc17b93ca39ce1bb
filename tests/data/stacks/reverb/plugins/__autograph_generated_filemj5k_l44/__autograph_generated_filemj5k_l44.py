# coding=utf-8
def outer_factory():

    def inner_factory(ag__):

        def tf__call(self, inputs: tf.Tensor, seed: tf.Tensor | None=None) -> tf.Tensor:
            """All rows get the same noise, and none without a seed."""
            with ag__.FunctionScope('call', 'fscope', ag__.STD) as fscope:
                do_return = False
                retval_ = ag__.UndefinedReturnValue()
                try:
                    do_return = True
                    retval_ = ag__.converted_call(ag__.ld(self)._layer, (ag__.ld(inputs), ag__.ld(seed)), None, fscope)
                except:
                    do_return = False
                    raise
                return fscope.ret(retval_, do_return)
        return tf__call
    return inner_factory